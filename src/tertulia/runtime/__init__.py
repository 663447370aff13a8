"""A conversation's turns, run so that a crash loses nothing and repeats nothing. Nothing here knows HTTP.

`engine` runs one turn, through the `journal` and the event `log`. `dispatch` is what a deployment supplies.
"""
