"""A conversation's life, run so that a crash loses no message and repeats no finished call. It knows no HTTP.

`service` is what a server asks for, and `conversation` what a program or the terminal does. Both have the `engine` run
each `turn`. A turn restores the team's `history`, passes its effects through the `journal`, and tells of them in the
event `log`. `dispatch` and `signals` are what a deployment supplies.
"""
