"""Classic AutoGen's helpers for finding and running code."""

import os
import venv
from types import SimpleNamespace
from typing import Any

from tertulia.messages import content_str
from tertulia.sandbox.blocks import CODE_BLOCK_PATTERN, UNKNOWN, extract_code, infer_lang
from tertulia.sandbox.scripts import DEFAULT_TIMEOUT, TIMEOUT_MSG, execute_code

__all__ = [
    "CODE_BLOCK_PATTERN",
    "DEFAULT_TIMEOUT",
    "TIMEOUT_MSG",
    "UNKNOWN",
    "content_str",
    "create_virtual_env",
    "execute_code",
    "extract_code",
    "infer_lang",
]


def create_virtual_env(dir_path: str | os.PathLike[str], **env_args: Any) -> SimpleNamespace:
    """Make a virtual environment (with pip, unless told otherwise) for an executor's `virtual_env_context`."""
    builder = venv.EnvBuilder(**{"with_pip": True, "symlinks": True, **env_args})
    builder.create(dir_path)
    builder.clear = False
    return builder.ensure_directories(os.path.abspath(dir_path))
