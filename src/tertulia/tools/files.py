"""Tools with which a model lists, searches, reads and edits the files of a work folder."""

import difflib
import fnmatch
import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO

from tertulia import events
from tertulia.errors import ToolError
from tertulia.sandbox import folders
from tertulia.sandbox.settings import check_work_dir
from tertulia.sandbox.view import View, within

if TYPE_CHECKING:
    from tertulia.sandbox.ownership import Ownership

MAX_FILE_BYTES = 20 << 20
_MOST_NAMES, _MOST_MATCHES, _MOST_CHARACTERS, _LONGEST_MATCH = 300, 100, 20_000, 300

_editing = threading.Lock()  # Calls of one message run at once, and two may edit one file.


class FileTools:
    """Five tools for one folder, under the sandbox's file policy. Iterate over it to get them as functions.

    What is hidden from generated code is hidden from these, what is read-only stays so, and no link is followed.

    Args:
        work_dir: The folder, as in `code_execution_config`. A served conversation's own folder takes its place.
        read_only: Leave out `write_file` and `replace_in_file`.
    """

    def __init__(self, work_dir: str | os.PathLike[str] | None = None, *, read_only: bool = False) -> None:
        check_work_dir(work_dir)
        self.work_dir, self.read_only = work_dir, read_only

    def __iter__(self) -> Iterator[Callable[..., str]]:
        yield from (self.list_files, self.search_files, self.read_file)
        if not self.read_only:
            yield from (self.write_file, self.replace_in_file)

    def register(self, caller: Any, executor: Any) -> None:
        """Offer the tools to one agent's model, and let another agent run them.

        Args:
            caller: The agent whose model may call them.
            executor: The agent that runs the calls. It may be the caller.
        """
        for tool in self:
            caller.register_for_llm()(tool)
            executor.register_for_execution()(tool)

    def list_files(self, path: str = ".") -> str:
        """List the files in the work folder, with their sizes.

        Args:
            path: A folder, a file or a pattern such as *.py. Everything by default.
        """
        with self._folder() as folder:
            names = folder.names(path)
            shallow_first = sorted(names, key=lambda name: name.count("/"))[:_MOST_NAMES]
            lines = [f"{name} ({folder.size(name):,} bytes)" for name in sorted(shallow_first)]
        if left_out := len(names) - len(lines):
            lines.append(f"[{left_out:,} more files. Name a folder or a pattern to see them.]")
        return "\n".join(lines) or f"No file matches {path}."

    def search_files(self, text: str, path: str = ".") -> str:
        """Find the lines that contain some text, in any letter case. Gives each as file:line: content.

        Args:
            text: The exact words to find. Not a regular expression.
            path: A folder, a file or a pattern such as *.py. Everything by default.
        """
        if not text:
            raise ToolError("Give some text to search for.")
        with self._folder() as folder:
            found = (line for name in folder.names(path) for line in folder.matches(name, text.casefold()))
            lines = list(islice(found, _MOST_MATCHES + 1))
        if len(lines) > _MOST_MATCHES:
            lines[-1] = "[There are more. Search for longer text, or name a folder.]"
        return "\n".join(lines) or f"No line contains {text!r}."

    def read_file(self, path: str, start_line: int = 1, end_line: int | None = None) -> str:
        """Read a text file, or some of its lines.

        Args:
            path: The file's path from the top of the work folder.
            start_line: The first line to give, counting from 1.
            end_line: The last line to give. By default, as many as fit.
        """
        start, room = max(start_line, 1), _MOST_CHARACTERS
        shown: list[str] = []
        with self._folder() as folder, folder.text(path) as file:
            lines = enumerate(iter(lambda: file.readline(MAX_FILE_BYTES), ""), 1)
            for number, line in islice(lines, start - 1, None if end_line is None else max(end_line, 0)):
                if len(line) > room:
                    cut = "" if shown else f"{line[:room]}\n[Line {number} is cut short.]\n"
                    return f"{''.join(shown)}{cut}[There is more. Go on with start_line={number + bool(cut)}.]"
                shown.append(line)
                room -= len(line)
        return "".join(shown) or (f"[{path} is empty.]" if start == 1 else f"[{path} has no such lines.]")

    def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all of one. To change a part, use replace_in_file.

        Args:
            path: The file's path from the top of the work folder.
            content: The whole text of the file.
        """
        with _editing, self._folder(writing=True) as folder:
            return f"Wrote {path}. {folder.save(path, content.encode(errors='replace'))}".strip()

    def replace_in_file(self, path: str, old: str, new: str) -> str:
        """Replace one passage of a file. It must occur exactly once, so quote enough of it, with its indentation.

        Args:
            path: The file's path from the top of the work folder.
            old: The text as it stands in the file.
            new: The text to put in its place.
        """
        with _editing, self._folder(writing=True) as folder:
            content = folder.content(path)
            before, after = old.encode(errors="replace"), new.encode(errors="replace")
            if b"\r\n" in content and (b"\n" not in before or before not in content):  # Models write plain line feeds.
                before, after = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (before, after))
            start = content.find(before)
            if not before or start < 0:
                raise ToolError(f"{path} does not contain that text. Read the file, and quote it exactly.")
            if content.find(before, start + 1) >= 0:
                raise ToolError(f"That text occurs more than once in {path}. Quote more of the lines around it.")
            note = folder.save(path, content.replace(before, after))
        line = content.count(b"\n", 0, start) + 1
        return f"Changed {path} at line {line}. {note}".strip()

    @contextmanager
    def _folder(self, writing: bool = False) -> Iterator["_Folder"]:
        from tertulia.sandbox import policy
        from tertulia.sandbox.ownership import Ownership

        work = folders.work_folder(self.work_dir)
        try:
            policy.check_work_folder(work)
            work.mkdir(parents=True, exist_ok=True)
            ownership = Ownership(work)
            if not writing:
                ownership.look()
            with ownership.code_running() if writing else nullcontext():
                yield _Folder(ownership, policy.plan(ownership)[0])
        except folders.RunRefused as reason:
            raise ToolError(str(reason)) from None
        except OSError as error:
            raise ToolError(f"That could not be done: {error.strerror or error}.") from None


class _Folder:
    """The work folder as one call may see it."""

    def __init__(self, ownership: "Ownership", view: View) -> None:
        self._ownership, self._view, self._work = ownership, view, ownership.work

    def names(self, place: str) -> list[str]:
        """The visible files at or under a path, or that match a pattern."""
        place = os.path.relpath(self._work / place, self._work) if "\0" not in place else place
        patterns = {place, f"{place}/*", f"*/{place}", place.replace("**/", "")}
        names = [name for name in self._ownership.files if self.size(name) >= 0 and folders.is_result(name)]
        if place != ".":
            exact = [name for name in names if within(name, place)]
            names = exact or [name for name in names if any(fnmatch.fnmatch(name, one) for one in patterns)]
        hidden = {path for path in self._view.restricted_in(str(self._work)) if self._view.access(path) == "hide"}
        inside = tuple(f"{os.path.relpath(path, self._work)}/" for path in hidden)
        return sorted(name for name in names if not f"{name}/".startswith(inside))

    def size(self, name: str) -> int:
        return self._ownership.files[name][0]

    def matches(self, name: str, wanted: str) -> Iterator[str]:
        if self.size(name) > MAX_FILE_BYTES:
            yield f"[{name} is too large to search. Use code.]"
            return
        with suppress(ToolError, OSError), self._decoded(folders.open_file(self._work, name), name) as file:
            content = file.read()
            for number, line in enumerate(content.split("\n") if wanted in content.casefold() else (), 1):
                if (column := line.casefold().find(wanted)) >= 0:
                    start = max(column - _LONGEST_MATCH // 2, 0)
                    yield f"{name}:{number}: {line[start : start + _LONGEST_MATCH]}"

    def text(self, path: str) -> io.TextIOWrapper:
        return self._decoded(self._open(path), path)

    def content(self, path: str) -> bytes:
        with self._open(path) as file:
            if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise ToolError(f"{path} is over {MAX_FILE_BYTES >> 20} MB. Change it with code.")
        return content

    def save(self, path: str, content: bytes) -> str:
        from tertulia.sandbox import saving

        name = saving.name_inside(self._work, path)
        note = saving.save(self._ownership, self._view, name, content)
        events.emit(events.FilesChanged([str(self._work / name)]))
        return note

    def _open(self, path: str) -> BinaryIO:
        from tertulia.sandbox import saving

        name = saving.name_inside(self._work, path)
        if self._view.access(str(self._work / name)) == "hide":
            raise ToolError(f"{name} is hidden, because it may hold keys.")
        try:
            return folders.open_file(self._work, name)
        except FileNotFoundError:
            similar = difflib.get_close_matches(name, self.names(".")[:5000], n=3)
            raise ToolError(f"There is no file {name}. " + f"Similar: {', '.join(similar)}" * bool(similar)) from None
        except OSError:
            raise ToolError(f"{name} is a folder or a link, or cannot be read. list_files shows the files.") from None

    def _decoded(self, file: BinaryIO, name: str) -> io.TextIOWrapper:
        if b"\0" in file.read(4096):
            file.close()
            raise ToolError(f"{name} is not UTF-8 text. Open it with code.")
        file.seek(0)
        return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
