"""Finding code in a message."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from tertulia.messages import content_str
from tertulia.sandbox.fences import fenced_blocks, parse_python

UNKNOWN = "unknown"
"""The language of text that is not code."""
CODE_BLOCK_PATTERN = r"```[ \t]*(\w+)?[ \t]*\r?\n(.*?)\r?\n[ \t]*```"
"""For programs that pass or adapt it. A search with it is quadratic on unclosed fences, so we do not use it."""

# The languages that we can run, and the ending of their scripts.
EXTENSIONS = {"python": "py", "python3": "py", "py": "py", "py3": "py", "bash": "sh", "sh": "sh", "shell": "sh"}

_NOT_CODE = (
    r"json[5cl]?|ndjson|ya?ml|toml|ini|cfg|conf|(dot)?env|properties|xml|svg|[ct]sv|table|te?xt|plain(text)?|none|raw"
    r"|out(put)?|std(out|err)|results?|error|traceback|logs?|console|terminal|pycon|shell-session|http|diff|patch"
    r"|markdown|md|rst|(la|bib)?tex|math|mermaid|dot|graphviz|plantuml|regex|requirements|gitignore|pseudo(code)?"
)
_COMMENT = re.compile(r"(?:#|//|/\*|<!--|--|;|%)(.*)")
_SOURCE_FILE = re.compile(r"[\w./-]+\.(py|sh|ps1|[jt]sx?|html|css|sql|rs|go|java|kt|rb|php|swift|[ch](pp)?|cs)")


@dataclass
class CodeBlock:
    """A piece of code from a message.

    Args:
        code: The text between the fences.
        language: The fence's tag, such as "python" or "sh".
    """

    code: str
    language: str


@dataclass
class CodeResult:
    """What running some blocks gave.

    Args:
        exit_code: 0, or that of the first block that failed.
        output: What the blocks printed.
    """

    exit_code: int
    output: str


@dataclass
class CommandLineCodeResult(CodeResult):
    """A `CodeResult` from scripts.

    Args:
        code_file: Where the first block was saved.
    """

    code_file: str | None = None


@dataclass
class IPythonCodeResult(CodeResult):
    """A `CodeResult` from cells.

    Args:
        output_files: The absolute paths of the pictures and pages that the cells displayed.
    """

    output_files: list[str] = field(default_factory=list)


@runtime_checkable
class CodeExtractor(Protocol):
    """What finds the code that an executor runs."""

    def extract_code_blocks(self, message: Any) -> list[CodeBlock]:
        """The blocks to run.

        Args:
            message: A message's content: text, a list of parts or None.
        """


@runtime_checkable
class CodeExecutor(Protocol):
    """What `code_execution_config={"executor": ...}` takes. Write one to run code your own way."""

    @property
    def code_extractor(self) -> CodeExtractor:
        """Finds the blocks in a message."""

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CodeResult:
        """Run blocks in order until one fails.

        Args:
            code_blocks: What `code_extractor` found.
        """

    def restart(self) -> None:
        """Forget whatever earlier blocks left in memory."""


class MarkdownCodeExtractor:
    """Finds fenced blocks that are programs or name a file to save."""

    def extract_code_blocks(self, message: Any) -> list[CodeBlock]:
        """The blocks to run.

        Args:
            message: A message's content: text, a list of parts or None.
        """
        return runnable_blocks(content_str(message))


def runnable_blocks(text: str) -> list[CodeBlock]:
    """The fenced blocks that are programs, or that say `filename:`, each with its language."""
    blocks = []
    for tag, code, closed in fenced_blocks(text):
        if closed and code.strip() and (language := _language_to_use(tag, code)):
            blocks.append(CodeBlock(code, language))
    return blocks


def has_open_fence(text: str) -> bool:
    """Whether the text ends inside a block."""
    return any(not block.closed for block in fenced_blocks(text))


def extract_code(
    text: Any, pattern: str = CODE_BLOCK_PATTERN, detect_single_line_code: bool = False
) -> list[tuple[str, str]]:
    """Every fenced block as (tag, code), or the whole text tagged "unknown" when there is none.

    Args:
        text: A message's content.
        pattern: A regular expression of your own, with one group for the tag and one for the code.
        detect_single_line_code: Also give each `span` of the prose. Text with no code then gives an empty list.
    """
    text = content_str(text)
    if pattern != CODE_BLOCK_PATTERN and not detect_single_line_code:
        return re.findall(pattern, text, re.DOTALL) or [(UNKNOWN, text)]
    found = [(tag, code) for tag, code, closed in fenced_blocks(text, detect_single_line_code) if closed]
    return found if found or detect_single_line_code else [(UNKNOWN, text)]


def infer_lang(code: str) -> str:
    """The language of an untagged block: "sh", "python" or "unknown".

    Args:
        code: The block's text.
    """
    if re.match(r"(pip|python)3? (?!=)", code):
        return "sh"
    return "python" if parse_python(code) else UNKNOWN


def filename_of(code: str) -> str | None:
    """The file named by a first-line comment: `# filename: x`, or just `# x.py`."""
    if name := explicit_filename(code):
        return name
    text = _first_comment(code)
    return text if _SOURCE_FILE.fullmatch(text) else None


def explicit_filename(code: str) -> str | None:
    """The file named by `# filename: x`. A bare `# x.py` may only say where a quotation comes from."""
    label, _, name = _first_comment(code).partition(":")
    return name.strip().strip("`'\"") or None if label.strip().lower() == "filename" else None


def without_first_line(code: str) -> str:
    """A block as the content of the file that its first line names."""
    content = code.lstrip().partition("\n")[2]
    return content if content.endswith("\n") or not content else f"{content}\n"


def _first_comment(code: str) -> str:
    match = _COMMENT.match(code.lstrip().partition("\n")[0])
    return match[1].strip().removesuffix("-->").removesuffix("*/").strip() if match else ""


def _language_to_use(tag: str, code: str) -> str | None:
    """None for a block that is only there to be read."""
    name = explicit_filename(code)
    if tag:
        return tag if name or not re.fullmatch(_NOT_CODE, tag.lower()) else None
    if name and "." in name:
        return {"py": "python", "sh": "sh"}.get(name.rpartition(".")[2], "text")
    language = infer_lang(code)
    if language == "sh" or (language == "python" and _acts(code)):
        return language
    return "text" if name else None


def _acts(code: str) -> bool:
    """Quoted output such as `55` or `Total: 3` is valid Python too, but does nothing."""
    tree = parse_python(code)
    return tree is not None and any(
        isinstance(node, ast.Call) or (isinstance(node, ast.stmt) and not isinstance(node, ast.Expr | ast.AnnAssign))
        for node in ast.walk(tree)
    )
