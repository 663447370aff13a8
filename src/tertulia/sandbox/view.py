"""Which paths a run may read or write, in terms that every backend can enforce. `policy.py` decides them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from os.path import dirname, realpath
from typing import Literal

Access = Literal["read", "write", "hide"]


@dataclass
class View:
    """Rules by real path. The deepest rule over a path decides, and a path under no rule is hidden.

    Attributes:
        links: The symlinks by which granted paths were named.
        replaced: Paths at which code finds another file or folder, read-only, in place of the real one.
        notes: Hidden paths, each with what to tell the model about it when it uses git.
    """

    rules: dict[str, Access] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    replaced: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def copy(self) -> "View":
        return View(dict(self.rules), dict(self.links), dict(self.replaced), dict(self.notes))

    def access(self, path: str) -> Access:
        return next((self.rules[above] for above in lineage(path) if above in self.rules), "hide")

    def around(self, path: str) -> Access:
        return self.access(dirname(path))

    def layers(self) -> list[tuple[str, Access]]:
        """The rules that change something, outermost first."""
        rules = sorted(self.rules.items())
        return [(path, access) for path, access in rules if access != self.around(path) or path in self.replaced]

    def pinned_layers(self) -> list[tuple[str, Access]]:
        """The layers, and each writable folder above one: renamed, it would carry a secret out of sight."""
        layers = dict(self.layers())
        for path in list(layers):
            for above in lineage(dirname(path)):
                if self.access(above) == "write":
                    layers[above] = "write"
        return sorted(layers.items())

    def restricted_in(self, folder: str) -> list[str]:
        """What is hidden or read-only inside a writable folder."""
        return [path for path, access in self.layers() if access != "write" and within(path, folder)]

    def grant(self, path: str, access: Access) -> str | None:
        """Add a rule, unless the path is absent or is named through a link that code could have planted."""
        path = os.path.abspath(os.path.expanduser(path))
        if not os.path.exists(path):
            return None
        if (real := realpath(path)) != path:
            links = _links(path)
            if any(self.around(link) == "write" for link in links):
                return None
            self.links |= links
        self.rules[real] = access
        return real

    def hide(self, paths: Iterable[str]) -> None:
        """Hide each path that has no rule of its own."""
        for path in paths:
            if path not in self.rules:
                self.restrict(path, "hide")

    def protect(self, paths: Iterable[str]) -> None:
        """Make each path read-only, if it is writable."""
        for path in paths:
            if self.access(path) == "write":
                self.restrict(path, "read")

    def restrict(self, path: str, access: Access) -> None:
        try:
            os.stat(path)
        except PermissionError:  # Code may have locked a folder above, to unlock it once it is past this check.
            if self.around(path) == "write":
                self.restrict(dirname(path), "hide")
        except OSError:
            return
        else:
            self.rules[path] = access


def lineage(path: str) -> Iterator[str]:
    """The path and each folder above it."""
    yield path
    while path != (above := dirname(path)):
        yield (path := above)


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _links(path: str) -> dict[str, str]:
    """Every symlink crossed on the way to a path that exists, and where each leads."""
    found = {}
    for step in filter(os.path.islink, lineage(path)):
        folder = realpath(dirname(step))
        found[os.path.join(folder, os.path.basename(step))] = realpath(step)
        found |= _links(os.path.join(folder, os.readlink(step)))
    return found
