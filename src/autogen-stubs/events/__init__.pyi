# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.agents.run_events import *
from tertulia.events import *
from . import agent_events as agent_events
from . import base_event as base_event
from . import client_events as client_events
