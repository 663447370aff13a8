"""Python functions as tools: their schemas, their arguments and their results."""

from tertulia.tools.calls import Tool, check_name, idempotent, is_marked, needs_approval, parse_arguments
from tertulia.tools.schema import get_function_schema

__all__ = ["Tool", "check_name", "get_function_schema", "idempotent", "is_marked", "needs_approval", "parse_arguments"]
