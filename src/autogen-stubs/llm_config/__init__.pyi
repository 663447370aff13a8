# Made by scripts/stubs.py from the table in autogen.py.
from tertulia import *
from . import client as client
from . import config as config
from . import utils as utils
