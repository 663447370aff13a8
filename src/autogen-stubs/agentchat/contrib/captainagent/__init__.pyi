# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.builder import *
from . import agent_builder as agent_builder
