# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.agents.run_responses import *
