# Made by scripts/stubs.py from the table in autogen.py.
from . import agent_capability as agent_capability
from . import teachability as teachability
from . import text_compressors as text_compressors
from . import transform_messages as transform_messages
from . import transforms as transforms
from . import vision_capability as vision_capability
