# Made by scripts/stubs.py from the table in autogen.py.
from tertulia import *
from . import agent as agent
from . import assistant_agent as assistant_agent
from . import chat as chat
from . import contrib as contrib
from . import conversable_agent as conversable_agent
from . import groupchat as groupchat
from . import user_proxy_agent as user_proxy_agent
from . import utils as utils
