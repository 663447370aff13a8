# Made by scripts/stubs.py from the table in autogen.py.
from tertulia import *
from tertulia.tuning import *
from . import client as client
from . import completion as completion
from . import openai_utils as openai_utils
