"""Compiled copies of installed packages that came without any, as `uv` installs them.

Code cannot write beside those packages, so each run would compile them again. It lists what it had to compile
(`inside/site/tertulia_bytecode.py`), and we compile the same files, once, into a cache that code can only read.
"""

import os
import subprocess
import sys
import sysconfig
import threading
from contextlib import suppress
from pathlib import Path

from tertulia.sandbox import environment, folders, state
from tertulia.sandbox.view import View, within

_LIST = ".uncompiled"
_requested: set[tuple[Path, str]] = set()


def cache_folder() -> Path:
    """One for each environment, so that code sees no package of another."""
    return state.lasting_folder(f"bytecode/{state.key_of(environment.PYTHON, sys.prefix)}")


def compile_listed(temp: str, view: View) -> None:
    """Start compiling what the run with this temporary folder has listed."""
    try:
        with folders.open_file(Path(temp), _LIST) as file:
            listed = file.read(1 << 22).decode(errors="replace").splitlines()
    except OSError:
        return
    folders.remove(Path(temp), _LIST)
    cache = cache_folder()
    wanted = [path for path in dict.fromkeys(listed) if (cache, path) not in _requested and _is_installed(path, view)]
    _requested.update((cache, path) for path in wanted)
    if wanted:
        threading.Thread(target=_compile, args=(wanted, cache), name="tertulia-bytecode", daemon=True).start()


def _is_installed(path: str, view: View) -> bool:
    """Code wrote the list, so take only what it could read already and can never change."""
    roots = (*environment.site_folders(), sysconfig.get_path("stdlib"))
    is_plain = path.isprintable() and path.endswith(".py") and path == os.path.normpath(path)
    return is_plain and any(within(path, root) for root in roots) and view.access(os.path.realpath(path)) == "read"


def _compile(paths: list[str], cache: Path) -> None:
    command = [environment.PYTHON, "-I", "-S", "-X", f"pycache_prefix={cache}", "-m", "compileall", "-qq", "-i", "-"]
    with suppress(OSError):
        subprocess.run(command, input="\n".join(paths).encode(), capture_output=True, cwd="/", check=False)
