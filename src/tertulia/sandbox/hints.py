"""Telling the model, and the user, which setting lies behind a failure that looks like a denial."""

import os
import re
from collections.abc import Iterator

from tertulia import events
from tertulia.sandbox.process import Job
from tertulia.sandbox.view import View

_NO_NETWORK = re.compile(r"(?i)unreachable|name resolution|resolve host|connection refused|gaierror")
_DENIED = re.compile(r"Permission denied|Read-only file system")
_GIT = re.compile(r"\bgit\b")
_GIT_WRITING = re.compile(r"\bgit\b.*\b(add|commit|stash|checkout|switch|restore|reset|merge|rebase|pull|rm|mv|tag)\b")


def about_network(job: Job, output: str, failed: bool) -> Iterator[str]:
    proxy = job.proxy
    refused = proxy.take_refused() if proxy else []
    if not refused and not (failed and _NO_NETWORK.search(output)):
        return
    if not proxy:
        yield 'there is no network: the sandbox setting "network" is False, or this is Docker, which has none.'
    elif proxy.private_file:
        hosts = f"{', '.join(refused)} was refused: " if refused else ""
        hint = (
            f"{hosts}code in this folder can read the user's {proxy.private_file}, or once could, so it reaches only "
            'the package index. The sandbox setting "network": True opens the internet, and a list opens '
            "single hosts. A new, empty work_dir starts with the internet open."
        )
        events.emit(events.Notice(f"Sandbox: {hint}"))
        yield hint
    elif refused:
        yield f'only public addresses are reachable. The sandbox setting "network": {refused} allows these.'
    else:
        yield 'only HTTP(S) to public addresses works, by $https_proxy. The sandbox setting "network" lists others.'


def about_files(view: View, work: str, code: str, output: str, failed: bool) -> Iterator[str]:
    if _GIT.search(code):
        yield from (f"{os.path.relpath(path, work)} {note}." for path, note in list(view.notes.items())[:5])
    if view.replaced and _GIT_WRITING.search(code) and (failed or _DENIED.search(output)):
        yield (
            "the repository's .git is read-only. Edit the files, and leave the commit to the user. "
            "`git show HEAD:FILE > FILE` undoes an edit."
        )
        return
    lines = [line for line in output.splitlines()[-20:] if _DENIED.search(line) or "No such file" in line]
    restricted = [os.path.relpath(path, work) for path in view.restricted_in(work)] if lines else []
    if named := [name for name in restricted if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", "\n".join(lines))]:
        if view.access(f"{work}/{named[0]}") == "hide":
            yield f'{named[0]} is protected, as it may hold keys. The sandbox setting "read" can show a file.'
        else:
            yield f"{named[0]} is protected: it is an attached original, or this program or git runs it."
    elif failed and any(_is_denial(line, view, work) for line in lines):
        yield 'code is confined to its work folder. The sandbox settings "read" and "write" open other paths.'


def _is_denial(line: str, view: View, work: str) -> bool:
    paths = re.findall(r"(?<![\w.])(?:\.\.)?/[^\s'\":]+", line)
    is_hidden = (view.access(os.path.normpath(os.path.join(work, path))) == "hide" for path in paths)
    return bool(_DENIED.search(line)) or any(is_hidden)
