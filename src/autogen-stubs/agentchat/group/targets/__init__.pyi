# Made by scripts/stubs.py from the table in autogen.py.
from . import function_target as function_target
from . import group_chat_target as group_chat_target
from . import group_manager_target as group_manager_target
from . import transition_target as transition_target
