# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.code_utils import *
from tertulia.models.defaults import *
from tertulia.tuning import *
