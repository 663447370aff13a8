"""Giving a team the user's files, and telling its agents what arrived."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from tertulia.messages import Json
from tertulia.models import images
from tertulia.session import Session

MAX_LISTED = 50
MAX_PICTURES = 20
SAMPLE_LINES, SAMPLE_CHARACTERS = 4, 600
QUOTED_CHARACTERS = 20_000  # in all, for a team that has no way to open a file


def work_dir_of(agents: Iterable[Any]) -> Any:
    """The `work_dir` of the first agent that runs code. None stands for the default folder."""
    return next((agent.code_work_dir for agent in agents if getattr(agent, "runs_code", False)), None)


def copy_in(files: Any, agents: Sequence[Any]) -> list[str]:
    """Put the files in the team's work folder. Gives their names there. It blocks."""
    from tertulia.sandbox import attachments, folders

    work_dir = work_dir_of(agents)
    return [str(path.relative_to(folders.work_folder(work_dir))) for path in attachments.attach(files, work_dir)]


def paths_of(names: Iterable[str], agents: Sequence[Any]) -> list[Path]:
    from tertulia.sandbox import folders

    folder = folders.work_folder(work_dir_of(agents))
    return [folder / name for name in names]


def describe(names: Sequence[str], agents: Sequence[Any]) -> list[Json]:
    """Content parts that list the files, with the start of each text and each picture whole. It blocks."""
    can_open = _can_open(agents)
    listed = names[:MAX_LISTED]
    lines, pictures = ["Attached, in the current folder:" if can_open else "Attached:"], list[Json]()
    for name, path in zip(listed, paths_of(listed, agents), strict=True):
        if path.resolve() != path or not path.is_file():  # code may have put a link in its place
            continue
        lines.append(f"- {name} ({path.stat().st_size:,} bytes)")
        with suppress(images.UnusableImage):
            pictures.append(images.image_part(images.load(path)))
            continue
        if can_open:
            lines += _sample(path)
        elif not _is_searched(name, path, len(listed)):
            lines += _quoted(path, QUOTED_CHARACTERS // len(listed))
    if len(names) > len(listed):
        lines.append(f"- and {len(names) - len(listed):,} more")
    return [{"type": "text", "text": "\n".join(lines)}, *pictures[:MAX_PICTURES]]


async def with_passages(parts: Sequence[Json], question: str, agents: Sequence[Any]) -> Sequence[Json]:
    """For a team that cannot open files, add to the note what the attached documents say on this turn's question."""
    files = Session.current().attachments
    if not files or _can_open(agents) or not any(_is_searched(*file, len(files)) for file in files.items()):
        return parts
    from tertulia.knowledge.attachments import passages

    note, *pictures = parts or [{"type": "text", "text": ""}]
    text = f"{note['text']}\n\n{await passages(question, agents[0].name)}".strip()
    return [{**note, "text": text}, *pictures]


def with_links(answer: str) -> str:
    """The answer, with each citation of an attachment as a link to it."""
    if not Session.current().attachments:
        return answer
    from tertulia.knowledge.attachments import linked

    return linked(answer, Session.current())


def _can_open(agents: Iterable[Any]) -> bool:
    return any(
        getattr(agent, "runs_code", False)
        or getattr(agent, "opens_attachments", False)
        or "search_documents" in getattr(agent, "function_map", ())
        for agent in agents
    )


def _is_searched(name: str, path: Path, file_count: int) -> bool:
    from tertulia.knowledge.attachments import is_searched

    return path.is_file() and is_searched(name, path.stat().st_size, QUOTED_CHARACTERS // file_count)


def _sample(path: Path) -> list[str]:
    """A table's header and first rows save the model a run."""
    text = _start_of(path, SAMPLE_CHARACTERS)
    return ["  It begins:", *islice(_indented(text), SAMPLE_LINES)] if text else []


def _quoted(path: Path, most: int) -> list[str]:
    text = _start_of(path, most + 1)
    if text is None:
        return ["  It is not text, and you have no way to open it."]
    return [*_indented(text[:most]), *(["  [The rest is left out.]"] if len(text) > most else [])]


def _start_of(path: Path, characters: int) -> str | None:
    """None if the file is not text."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(characters)
    return None if "\0" in text or text.startswith(("%PDF", "{\\rtf")) else text


def _indented(text: str) -> list[str]:
    """A file is data: no fence in it may be taken for code to run."""
    return [f"  | {line}" for line in text.replace("```", "'''").splitlines()]
