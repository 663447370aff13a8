"""Python functions as tools: their schemas, their arguments and their results."""

from typing import TYPE_CHECKING

from tertulia import _lazy
from tertulia.tools.arguments import arguments_or_text, parse_arguments
from tertulia.tools.calls import ToolRunner, check_name
from tertulia.tools.marks import Approval, approval_for, idempotent, is_marked, needs_approval
from tertulia.tools.results import as_json_text, as_plain_text
from tertulia.tools.schema import get_function_schema
from tertulia.tools.tool import Tool

if TYPE_CHECKING:
    from tertulia.tools.files import FileTools
else:  # it loads the sandbox's file policy
    __getattr__ = _lazy.exports(__name__, {"FileTools": "tertulia.tools.files"})

__all__ = [
    "Approval",
    "FileTools",
    "Tool",
    "ToolRunner",
    "approval_for",
    "arguments_or_text",
    "as_json_text",
    "as_plain_text",
    "check_name",
    "get_function_schema",
    "idempotent",
    "is_marked",
    "needs_approval",
    "parse_arguments",
]
