"""Where generated code saves what it would have shown on a screen."""

import contextlib
import itertools
import os


def save(kind: str, extension: str, content: bytes) -> None:
    """Save under the first free name, such as figure_1.png, and say so."""
    work, folder = os.environ["TERTULIA_WORK_DIR"], os.environ.get("TERTULIA_DISPLAYS", "")
    os.makedirs(os.path.join(work, folder), exist_ok=True)
    for number in itertools.count(1):
        name = os.path.join(folder, f"{kind.lower()}_{number}.{extension}")
        with contextlib.suppress(FileExistsError), open(os.path.join(work, name), "xb") as file:
            file.write(content)
            print(f"{kind} saved to {name}")
            return
