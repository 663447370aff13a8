"""Splitting Markdown into its fenced blocks, in linear time."""

import ast
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

_TICKS = re.compile(r"`{3,}")
_PYTHON_TOKEN = re.compile(r"""\\.|#|\"\"\"|'''|["']""")
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*["'\\]?([A-Za-z_]\w*)""")


class Fenced(NamedTuple):
    tag: str
    code: str
    closed: bool = True


def fenced_blocks(text: str, inline: bool = False) -> Iterator[Fenced]:
    """Each block in order; only the last can be unclosed. With `inline`, each `span` of the prose too."""
    lines = text.replace("\r\n", "\n").split("\n")
    closers = _Closers(lines)
    row = 0
    while row < len(lines):
        prose, fence, tag = _opening(lines[row])
        if inline:
            yield from (Fenced("", span.strip()) for span in re.findall(r"`([^`]+)`", prose))
        row += 1
        if not fence:
            continue
        end = closers.find(row, fence, tag.lower())
        yield Fenced(tag, _unindented(lines[row:end], prose), closed=end is not None)
        if end is None:
            return
        row, lines[end] = end, lines[end].lstrip().lstrip("`")  # The next block may open on the same line.


def parse_python(code: str) -> ast.Module | None:
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _opening(line: str) -> tuple[str, str, str]:
    """A line outside any block as its prose, the fence that it opens (or "") and that fence's tag."""
    marks = list(_TICKS.finditer(line))
    if len(marks) % 2:
        before, words = line[: marks[-1].start()], line[marks[-1].end() :].split()
        # After prose, only a bare fence or one with a one-word tag opens a block.
        if not before.strip() or re.fullmatch(r"[\w+#-]*", " ".join(words)):
            return before, marks[-1][0], words[0] if words else ""
    return line, "", ""


def _unindented(body: list[str], opening: str) -> str:
    """A block inside a list item is indented as a whole."""
    indent = opening[: len(opening) - len(opening.lstrip())]
    if all(row.startswith(indent) for row in body if row.strip()):
        body = [row.removeprefix(indent) for row in body]
    return "\n".join(body)


class _Closers:
    """Finds the line that closes a block. A fence inside a string, a here-document or an inner block does not."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._false_leads = 0

    def find(self, start: int, fence: str, tag: str) -> int | None:
        first = self._first(start, fence, lambda quote, line: "")
        if first is None or tag not in _QUOTING or self._false_leads > 8:  # Each may have read to the end.
            return first
        unquoted = self._first(start, fence, _QUOTING[tag])
        if unquoted == first:
            return first
        if unquoted is not None:
            code = textwrap.dedent("\n".join(self._lines[start:unquoted]))
            # A string that the model forgot to close may seem to end in a later block.
            if _QUOTING[tag] is not _python_string or parse_python(re.sub(r"(?m)^[%!].*", "", code)):
                return unquoted
        self._false_leads += 1
        return first

    def _first(self, start: int, fence: str, quote_after: Callable[[str, str], str]) -> int | None:
        quote = ""
        for row in range(start, len(self._lines)):
            if not quote and self._lines[row].lstrip().startswith(fence) and not self._opens_inner(row, quote_after):
                if quote_after is not _inner_block or not self._is_introduced(row):
                    return row
                quote = self._lines[row].strip()
                continue
            quote = quote_after(quote, self._lines[row])
        return None

    def _is_introduced(self, row: int) -> bool:
        """No document ends on a heading or a colon, so a bare fence after one opens an inner block."""
        before = next((line.strip() for line in reversed(self._lines[max(0, row - 3) : row]) if line.strip()), "")
        return before.endswith(":") or (before.startswith("#") and "filename:" not in before)

    def _opens_inner(self, row: int, quote_after: Callable[[str, str], str]) -> bool:
        return quote_after is _inner_block and bool(_inner_block("", self._lines[row]))


# Each of these takes what was open before a line ("" for nothing), and gives what is open after it.


def _python_string(quote: str, line: str) -> str:
    for token in _PYTHON_TOKEN.findall(line):
        if quote:
            quote = "" if token.startswith(quote) else quote
        elif token == "#":
            break
        elif token[0] != "\\":
            quote = token
    return quote if len(quote) == 3 or line.endswith("\\") else ""


def _here_document(marker: str, line: str) -> str:
    if marker:
        return "" if line.strip() == marker else marker
    match = _HEREDOC.search(line)
    return match[1] if match else ""


def _inner_block(fence: str, line: str) -> str:
    if fence:
        return "" if line.strip() == fence else fence
    match = re.fullmatch(r"(`{3,})(?!TERMINATE)[\w+#-]+", line.strip())
    return match[1] if match else ""


_QUOTING = {
    **dict.fromkeys(("python", "python3", "py", "py3", ""), _python_string),
    **dict.fromkeys(("bash", "sh", "shell"), _here_document),
    **dict.fromkeys(("markdown", "md"), _inner_block),
}
