# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.ag2.patterns import *
from . import auto as auto
from . import manual as manual
from . import pattern as pattern
from . import random as random
from . import round_robin as round_robin
