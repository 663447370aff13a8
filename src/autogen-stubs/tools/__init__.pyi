# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.ag2.tools import *
from . import dependency_injection as dependency_injection
from . import function_utils as function_utils
from . import toolkit as toolkit
