# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.ag2.conditions import *
