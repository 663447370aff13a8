# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.a2a import *
from . import client as client
from . import server as server
