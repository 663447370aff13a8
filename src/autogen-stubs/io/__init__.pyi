# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.io import *
from . import base as base
from . import console as console
from . import run_response as run_response
from . import websockets as websockets
