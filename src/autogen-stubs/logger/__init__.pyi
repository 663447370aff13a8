# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.runtime_logging import *
from . import base_logger as base_logger
from . import file_logger as file_logger
from . import sqlite_logger as sqlite_logger
