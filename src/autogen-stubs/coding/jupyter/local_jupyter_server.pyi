# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.jupyter import *
