# Made by scripts/stubs.py from the table in autogen.py.
from tertulia.models.cache import *
from . import abstract_cache_base as abstract_cache_base
from . import cache as cache
from . import disk_cache as disk_cache
from . import in_memory_cache as in_memory_cache
from . import redis_cache as redis_cache
