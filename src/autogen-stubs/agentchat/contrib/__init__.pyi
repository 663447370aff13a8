# Made by scripts/stubs.py from the table in autogen.py.
from . import agent_builder as agent_builder
from . import capabilities as capabilities
from . import captainagent as captainagent
from . import compressible_agent as compressible_agent
from . import gpt_assistant_agent as gpt_assistant_agent
from . import img_utils as img_utils
from . import math_user_proxy_agent as math_user_proxy_agent
from . import multimodal_conversable_agent as multimodal_conversable_agent
from . import retrieve_assistant_agent as retrieve_assistant_agent
from . import retrieve_user_proxy_agent as retrieve_user_proxy_agent
from . import society_of_mind_agent as society_of_mind_agent
from . import swarm_agent as swarm_agent
from . import vectordb as vectordb
