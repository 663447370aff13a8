"""How a result looks in a notebook."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def as_html(text: str, files: Iterable[str]) -> str:
    """The text, then each picture among the files, and the names of the others. A model's words stay text."""
    import html  # a large table, which most programs never need

    parts = [f'<div style="white-space: pre-wrap">{html.escape(text)}</div>']
    for path in map(Path, files):
        name = html.escape(path.name)
        picture = _picture(path)
        parts.append(f'<img src="{picture}" alt="{name}">' if picture else f"<div><code>{name}</code></div>")
    return "\n".join(parts)


def _picture(path: Path) -> str | None:
    from tertulia.models import images

    with suppress(images.UnusableImage):
        if path.resolve() == path:  # later code may have put a link in its place
            return images.load(path)
    return None
