"""Finding code in a message."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from tertulia.messages import content_str

UNKNOWN = "unknown"
# For programs that pass or adapt it. A search with it is quadratic on unclosed fences, so `_fences` is what we use.
CODE_BLOCK_PATTERN = r"```[ \t]*(\w+)?[ \t]*\r?\n(.*?)\r?\n[ \t]*```"

# The languages that we can run, and the ending of their scripts.
EXTENSIONS = {"python": "py", "python3": "py", "py": "py", "py3": "py", "bash": "sh", "sh": "sh", "shell": "sh"}

_NOT_CODE = re.compile(
    r"json[5cl]?|ndjson|ya?ml|toml|ini|cfg|conf|(dot)?env|properties|xml|svg|[ct]sv|table|te?xt|plain(text)?|none|raw"
    r"|out(put)?|std(out|err)|results?|error|traceback|logs?|console|terminal|pycon|shell-session|http|diff|patch"
    r"|markdown|md|rst|(la|bib)?tex|math|mermaid|dot|graphviz|plantuml|regex|requirements|gitignore|pseudo(code)?"
)
_TICKS = re.compile(r"`{3,}")
_FILENAME = re.compile(r"(?:#|//|/\*|<!--)[ \t]*(filename[ \t]*:)?(.*)", re.IGNORECASE)


@dataclass
class CodeBlock:
    code: str
    language: str


@dataclass
class CodeResult:
    exit_code: int
    output: str


@dataclass
class CommandLineCodeResult(CodeResult):
    code_file: str | None = None


@runtime_checkable
class CodeExtractor(Protocol):
    def extract_code_blocks(self, message: Any) -> list[CodeBlock]: ...


@runtime_checkable
class CodeExecutor(Protocol):
    @property
    def code_extractor(self) -> CodeExtractor: ...

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CodeResult: ...

    def restart(self) -> None: ...


class MarkdownCodeExtractor:
    def extract_code_blocks(self, message: Any) -> list[CodeBlock]:
        """The blocks that a message's content asks to run."""
        return runnable_blocks(content_str(message))


def runnable_blocks(text: str) -> list[CodeBlock]:
    """The fenced blocks that are programs rather than data or prose, each with its language."""
    blocks = []
    for tag, code in _fences(text):
        if not code.strip() or _NOT_CODE.fullmatch(tag.lower()):
            continue
        language = tag or infer_lang(code)
        if tag or language == "sh" or (language == "python" and _acts(code)):
            blocks.append(CodeBlock(code, language))
    return blocks


def extract_code(
    text: Any, pattern: str = CODE_BLOCK_PATTERN, detect_single_line_code: bool = False
) -> list[tuple[str, str]]:
    """Every fenced block as (tag, code), or the whole text tagged "unknown" when there is none."""
    text = content_str(text)
    if detect_single_line_code:
        return list(_fences(text, inline=True))
    found = list(_fences(text)) if pattern == CODE_BLOCK_PATTERN else re.findall(pattern, text, re.DOTALL)
    return found or [(UNKNOWN, text)]


def infer_lang(code: str) -> str:
    """The language of an untagged block: "sh", "python" or "unknown"."""
    if re.match(r"(pip|python)3? (?!=)", code):
        return "sh"
    return "python" if _parse(code) else UNKNOWN


def filename_of(code: str) -> str | None:
    """The file named by a first-line comment: `# filename: x`, or just `# x.py`."""
    match = _FILENAME.match(code.lstrip().partition("\n")[0])
    if not match:
        return None
    name = match[2].strip().removesuffix("-->").removesuffix("*/").strip()
    if match[1]:
        return name.strip("`'\"") or None
    return name if re.fullmatch(r"[\w./-]+\.(py|sh|js|html|css|ps1)", name) else None


def _parse(code: str) -> ast.Module | None:
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _acts(code: str) -> bool:
    """Quoted output such as `55` or `Total: 3` is valid Python too, but does nothing."""
    tree = _parse(code)
    return tree is not None and any(
        isinstance(node, ast.Call) or (isinstance(node, ast.stmt) and not isinstance(node, ast.Expr | ast.AnnAssign))
        for node in ast.walk(tree)
    )


def _fences(text: str, inline: bool = False) -> Iterator[tuple[str, str]]:
    fence, tag, indent = "", "", ""
    body: list[str] = []
    for line in text.replace("\r\n", "\n").split("\n"):
        if fence:
            if not line.lstrip().startswith(fence):
                body.append(line)
                continue
            # A block inside a list item is indented as a whole.
            if all(row.startswith(indent) for row in body if row.strip()):
                body = [row.removeprefix(indent) for row in body]
            yield tag, "\n".join(body)
            fence, body, line = "", [], line.lstrip().lstrip("`")
        marks = list(_TICKS.finditer(line))
        if len(marks) % 2:
            before, words = line[: marks[-1].start()], line[marks[-1].end() :].split()
            # After prose, only a bare fence or one with a one-word tag opens a block.
            if not before.strip() or re.fullmatch(r"[\w+#-]*", " ".join(words)):
                fence, tag, line = marks[-1][0], words[0] if words else "", before
                indent = before[: len(before) - len(before.lstrip())]
        if inline:
            yield from (("", span.strip()) for span in re.findall(r"`([^`]+)`", line))
