# Made by scripts/stubs.py from the table in autogen.py.
from tertulia import *
from tertulia.errors import *
from tertulia.tuning import *
from tertulia.classic.ag2.swarm import *
from . import a2a as a2a
from . import ag_ui as ag_ui
from . import agentchat as agentchat
from . import cache as cache
from . import code_utils as code_utils
from . import coding as coding
from . import events as events
from . import exception_utils as exception_utils
from . import formatting_utils as formatting_utils
from . import function_utils as function_utils
from . import graph_utils as graph_utils
from . import io as io
from . import llm_config as llm_config
from . import math_utils as math_utils
from . import oai as oai
from . import retrieve_utils as retrieve_utils
from . import runtime_logging as runtime_logging
from . import token_count_utils as token_count_utils
from . import tools as tools
from . import version as version
__version__: str
from logging import Logger as _Logger
logger: _Logger
