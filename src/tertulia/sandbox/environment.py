"""The Python and the variables that generated code gets."""

import hashlib
import os
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from os.path import realpath
from pathlib import Path

from tertulia.sandbox.folders import ENVIRONMENT, place
from tertulia.secrets import SECRET_VARIABLE

INSIDE = Path(__file__).resolve().parent / "inside"
PYTHON = realpath(getattr(sys, "_base_executable", sys.executable))
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:/opt/homebrew/bin"
CA_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "HTTPLIB2_CA_CERTS"),
)
_GIT = {
    "GIT_OPTIONAL_LOCKS": "0",  # `git status` would try to write the index.
    "GIT_CONFIG_COUNT": "2",
    "GIT_CONFIG_KEY_0": "core.excludesFile",  # The running script is no change to a repository.
    "GIT_CONFIG_VALUE_0": str(INSIDE / "gitignore"),
    "GIT_CONFIG_KEY_1": "safe.directory",
    "GIT_CONFIG_VALUE_1": "*",
}


@cache
def prefixes() -> tuple[str, ...]:
    roots = {sys.prefix, sys.base_prefix, sys.base_exec_prefix}
    return tuple(sorted(roots | set(map(realpath, roots))))


@cache
def site_folders() -> tuple[str, ...]:
    """Where this program's packages are installed."""
    named = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return tuple(dict.fromkeys(filter(os.path.isdir, map(os.path.abspath, named + site.getsitepackages()))))


@cache
def source_folders() -> tuple[str, ...]:
    """Other folders that packages are imported from: PYTHONPATH and editable installs."""
    found = _python_path()
    for name in [name for name in sys.modules.copy() if name.startswith("__editable__")]:  # setuptools' import hooks
        found += getattr(sys.modules[name], "MAPPING", {}).values()
    for folder in site_folders():
        for pth in Path(folder).glob("*.pth"):
            with suppress(OSError):
                found += [os.path.join(folder, line) for line in pth.read_text(errors="replace").splitlines() if line]
    return tuple(filter(os.path.isdir, found))


def _python_path() -> list[str]:
    return [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(path)]


@cache
def pip_wheels() -> list[str]:
    """Python's own copy of pip, for environments made without one."""
    folders = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"), sysconfig.get_config_var("WHEEL_PKG_DIR")
    return [str(wheel) for folder in folders if folder for wheel in Path(folder).glob("pip-*.whl")]


def prepare(work: Path) -> Path:
    """The folder's own virtual environment, layered over the program's packages. `venv` would follow planted links."""
    version = "python{}.{}".format(*sys.version_info) + ("t" if sysconfig.get_config_var("Py_GIL_DISABLED") else "")
    name = f"{ENVIRONMENT}/{hashlib.sha256(f'1 {PYTHON} {sys.prefix} {work}'.encode()).hexdigest()[:8]}"
    if (work / ENVIRONMENT).is_symlink():
        (work / ENVIRONMENT).unlink()
    if not os.path.lexists(work / name / "pyvenv.cfg"):
        layers = [f"import site; site.addsitedir({path!r})" for path in site_folders()]
        layers.append(f"import sys; sys.path.append({str(INSIDE / 'site')!r}); import tertulia_bytecode")
        place(work, f"{ENVIRONMENT}/.gitignore", "*\n")
        place(
            work, f"{name}/lib/{version}/site-packages/program.pth", "\n".join(_python_path() + layers + pip_wheels())
        )
        for ending in ("", "3"):
            place(work, f"{name}/bin/python{ending}", link=PYTHON)
            place(work, f"{name}/bin/pip{ending}", '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n', mode=0o777)
        place(work, f"{name}/pyvenv.cfg", f"home = {os.path.dirname(PYTHON)}\ninclude-system-site-packages = false\n")
    return work / name


def variables(work: Path, venv: Path, passed: tuple[str, ...] | None) -> dict[str, str]:
    """A clean environment with the `passed` variables; on the host (None), ours without what is named like a key."""
    env = {
        "LANG": "C.UTF-8",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",  # So that output survives a kill.
        "PYTHONPATH": str(INSIDE / "site"),
        "VIRTUAL_ENV": str(venv),
        "MPLBACKEND": "module://tertulia_plots",
        "MPLCONFIGDIR": str(work / ENVIRONMENT / "matplotlib"),  # Keeps the font list between runs.
        "TERTULIA_WORK_DIR": str(work),
    }
    if passed is None:
        ours = {name: value for name, value in os.environ.items() if not SECRET_VARIABLE.search(name)}
        return ours | env | {"PATH": f"{venv}/bin:{os.environ.get('PATH', SYSTEM_PATH)}"}
    env |= _GIT | {"PATH": f"{venv}/bin:{sys.prefix}/bin:{SYSTEM_PATH}"}
    if libraries := [path for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.isabs(path)]:
        env["LD_LIBRARY_PATH"] = ":".join(libraries)
    return env | {name: os.environ[name] for name in ("TZ", *CA_VARIABLES, *passed) if name in os.environ}
