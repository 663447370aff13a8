"""Keeping a folder of generated files in step with what they are made from."""

import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main(folder: Path, files: dict[str, str]) -> None:
    """Make the folder hold just these files or, with --check, fail unless it does."""
    if "--check" in sys.argv:
        present = {p.relative_to(folder).as_posix(): p.read_text(encoding="utf-8") for p in folder.rglob("*.*")}
        if stale := sorted(name for name in present.keys() | files.keys() if present.get(name) != files.get(name)):
            sys.exit(f"Out of date in {folder.relative_to(ROOT)}: {', '.join(stale)}. Run: make generate")
        return
    shutil.rmtree(folder, ignore_errors=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
