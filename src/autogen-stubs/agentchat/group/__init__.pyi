# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.ag2 import *
from . import available_condition as available_condition
from . import context_condition as context_condition
from . import context_expression as context_expression
from . import context_str as context_str
from . import context_variables as context_variables
from . import handoffs as handoffs
from . import llm_condition as llm_condition
from . import multi_agent_chat as multi_agent_chat
from . import on_condition as on_condition
from . import on_context_condition as on_context_condition
from . import patterns as patterns
from . import reply_result as reply_result
from . import targets as targets
