"""The user's pip settings, carried into the sandbox without their passwords."""

import configparser
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import unquote, urlsplit

from tertulia.sandbox.environment import pip_wheels
from tertulia.sandbox.settings import endpoint

_PLACES = ("index-url", "extra-index-url", "find-links", "constraint", "cert")
_OPTIONS = (*_PLACES, "no-index", "trusted-host", "timeout", "default-timeout", "only-binary", "prefer-binary")


@dataclass
class Index:
    """pip's variables, the paths and hosts that they name, and whether pip also goes to its default index."""

    variables: dict[str, str]
    paths: list[str] = field(default_factory=list)
    endpoints: set[tuple[str, int]] = field(default_factory=set)

    @property
    def uses_default(self) -> bool:
        return "PIP_INDEX_URL" not in self.variables and "PIP_NO_INDEX" not in self.variables


def configured() -> Index:
    options = _from_files()
    index = Index(
        {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    )
    index.variables["PIP_NO_CACHE_DIR"] = "1"  # HOME is deleted after each block.
    for option in _OPTIONS:
        name = "PIP_" + option.upper().replace("-", "_")
        if not (value := os.environ.get(name) or options.get(option)):
            continue
        index.variables[name] = value = re.sub(r"(?<=://)[^/\s]*@", "", value)
        for place in value.split() if option in _PLACES else ():
            if place.startswith(("http://", "https://")):
                with suppress(ValueError):  # pip explains a malformed address itself.
                    index.endpoints.add(endpoint(place))
            elif place.startswith("file:"):
                path = unquote(urlsplit(place).path)
                index.paths.append(path)
                if option.endswith("index-url"):  # An index on disk links to files beside its own folder.
                    index.paths += [f"{path}/../files", f"{path}/../packages"]
            elif os.path.isabs(place):
                index.paths.append(place)
    return index


def _from_files() -> dict[str, str]:
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return {}
    shared = [f"{folder}/pip" for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    user = ["~/.pip", os.environ.get("XDG_CONFIG_HOME", "~/.config") + "/pip", "~/Library/Application Support/pip"]
    folders = [*shared, "/etc", *([] if os.path.exists(chosen) else user), sys.prefix]
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        parser.read([*(os.path.expanduser(f"{folder}/pip.conf") for folder in folders), chosen])
    sections = filter(parser.has_section, ("global", "install"))
    return {key.replace("_", "-"): value for section in sections for key, value in parser.items(section)}


@cache
def default_endpoints() -> set[tuple[str, int]]:
    """Where pip goes when nothing is configured. Some networks point those names at a mirror of their own."""
    ask = (
        f"import sys; sys.path += {pip_wheels()!r}; from pip._internal.models.index import PyPI;"
        "print(PyPI.netloc, PyPI.file_storage_domain)"
    )
    answer = subprocess.run([sys.executable, "-I", "-c", ask], capture_output=True, text=True, check=False)
    return {(host, 443) for host in answer.stdout.split()}
