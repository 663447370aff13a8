"""Classic AutoGen's helpers for reading and splitting documents."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tertulia import events
from tertulia.context.tokens import count_token
from tertulia.knowledge import sources
from tertulia.knowledge.chunks import Chunker
from tertulia.knowledge.index import Docs
from tertulia.knowledge.readers import TEXT_FORMATS, Part, Unreadable, read
from tertulia.knowledge.sources import is_url
from tertulia.messages import Json

__all__ = [
    "TEXT_FORMATS", "extract_text_from_pdf", "get_files_from_dir", "is_url", "split_files_to_chunks",
    "split_text_to_chunks",
]  # fmt: skip


def split_text_to_chunks(
    text: str, max_tokens: int = 4000, chunk_mode: str = "multi_lines", must_break_at_empty_line: bool = True
) -> list[str]:
    """Cut a text into chunks.

    Args:
        text: What to cut.
        max_tokens: The most tokens in a chunk.
        chunk_mode: "one_line" makes a chunk of each line.
        must_break_at_empty_line: Changes nothing: an empty line is always preferred as a break, and never required.
    """
    return [chunk.text for chunk in Chunker(max_tokens, count_token, chunk_mode == "one_line")(Part(text, "code"))]


def extract_text_from_pdf(file: str | Path) -> str:
    """The text of all the pages of the PDF at `file`."""
    return "\n".join(part.text for part in read(Path(file).read_bytes(), "pdf"))


def get_files_from_dir(dir_path: Docs, types: Iterable[str] = TEXT_FORMATS, recursive: bool = True) -> list[str]:
    """The paths and URLs that an index would read."""
    found = sources.find(sources.locations(dir_path), sources.extensions(types), recursive).values()
    for source in found:
        if source.problem:
            events.emit(events.Notice(f"Skipped {source.name}: it {source.problem}."))
    return [source.location for source in found if not source.problem]


def split_files_to_chunks(
    files: Docs,
    max_tokens: int = 4000,
    chunk_mode: str = "multi_lines",
    must_break_at_empty_line: bool = True,
    custom_text_split_function: Callable[[str], list[str]] | None = None,
) -> tuple[list[str], list[Json]]:
    """The chunks, and for each its `source` and `place`."""
    chunker = Chunker(max_tokens, count_token, chunk_mode == "one_line", custom_text_split_function)
    texts, origins = [], []
    for source in sources.find(sources.locations(files)).values():
        try:
            for chunk in (chunk for part in sources.load(source) for chunk in chunker(part)):
                texts.append(chunk.content)
                origins.append({"source": source.name, "place": chunk.place})
        except Unreadable as error:
            events.emit(events.Notice(f"Skipped {source.name}: it {error}."))
    return texts, origins
