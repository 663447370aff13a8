"""A conversation's life, run so that a crash loses nothing and repeats nothing. Nothing here knows HTTP.

`service` is what a server asks for, and `conversation` what a program or the terminal does. Both have the `engine` run
each `turn`. A turn restores the team's `history`, passes its effects through the `journal`, and tells of them in the
event `log`. `dispatch` and `signals` are what a deployment supplies.
"""
