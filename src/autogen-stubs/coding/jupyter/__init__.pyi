# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.classic.jupyter import *
from . import base as base
from . import docker_jupyter_server as docker_jupyter_server
from . import embedded_ipython_code_executor as embedded_ipython_code_executor
from . import jupyter_code_executor as jupyter_code_executor
from . import local_jupyter_server as local_jupyter_server
