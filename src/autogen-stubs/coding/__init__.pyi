# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.sandbox import *
from . import base as base
from . import docker_commandline_code_executor as docker_commandline_code_executor
from . import factory as factory
from . import func_with_reqs as func_with_reqs
from . import jupyter as jupyter
from . import local_commandline_code_executor as local_commandline_code_executor
from . import markdown_code_extractor as markdown_code_extractor
