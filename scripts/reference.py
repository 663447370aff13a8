"""Writes docs/reference from the docstrings, and fails if a public name has none.

With --check it only says whether the pages are out of date.
"""

import sys
from collections.abc import Iterator

import griffe
from generated import ROOT, main
from stubs import classic_paths, public_names

PAGES = {
    "core": ["tertulia", "tertulia.errors"],
    "agents": ["tertulia.agents.multimodal", "tertulia.groups.society"],
    "tools": ["tertulia.tools", "tertulia.tools.mcp"],
    "sandbox": ["tertulia.sandbox"],
    "context": ["tertulia.context", "tertulia.context.tokens"],
    "knowledge": ["tertulia.knowledge"],
    "server": ["tertulia.server"],
    "observing": ["tertulia.events", "tertulia.effects", "tertulia.observe", "tertulia.io"],
    "testing": ["tertulia.testing", "tertulia.tuning"],
}
INTERNAL = "For the core"  # a docstring that begins so marks a name that only our own packages use
NOTICE = "<!-- Made by scripts/reference.py from the docstrings. -->"


class Reference:
    def __init__(self) -> None:
        self.loader = griffe.GriffeLoader(search_paths=[ROOT / "src"], docstring_parser="google")
        self.loader.load("tertulia")
        self.described: set[str] = set()  # each object stands once, under the first path that offers it
        self.undocumented: list[str] = []

    def page(self, title: str, modules: dict[str, list[str]]) -> str:
        """`modules` gives, for each path that users import, the modules that hold its names."""
        blocks = [NOTICE, f"# Reference: {title}"]
        for path, sources in modules.items():
            entries = [block for source in sources for block in self.module(source)]
            blocks += [f"## `{path}`", *entries] if entries else []
        return "\n\n".join(blocks) + "\n"

    def module(self, source: str) -> Iterator[str]:
        members = self.loader.modules_collection[source].members
        for name in sorted(public_names(source), key=str.lower):
            found = _resolved(members.get(name))
            if found is not None and not found.is_module and found.path not in self.described:
                yield from self.entry(name, found)

    def entry(self, name: str, found: griffe.Object) -> Iterator[str]:
        self.described.add(found.path)
        if _is_internal(found):
            return
        yield f"### `{name}`"
        if signature := _signature(name, found):
            yield f"```py\n{signature}\n```"
        yield self.text(found)
        if found.is_class:
            if bases := [base.name for base in found.mro() if base.path in self.described and base.docstring]:
                yield f"It also has the members of `{bases[0]}`."
            yield from self.members(found)

    def members(self, owner: griffe.Class) -> Iterator[str]:
        covered = {path for base in owner.mro() if base.path in self.described for path in _member_paths(base)}
        for name, member in sorted(owner.all_members.items(), key=lambda item: item[0].lower()):
            found = _resolved(member)
            if found is None or name.startswith("_") or found.path in covered or _is_internal(found):
                continue
            if name.startswith("a_") and "async form" in self.text(found):
                continue  # its twin's entry names it
            if found.is_function:
                has_twin = f"a_{name}" in owner.all_members
                yield f"#### `{owner.name}.{name}`" + (f", `a_{name}`" if has_twin else "")
                yield f"```py\n{_signature(name, found)}\n```"
                yield self.text(found)
            elif found.docstring or "property" in found.labels:
                yield f"#### `{owner.name}.{name}`"
                yield self.text(found)

    def text(self, found: griffe.Object) -> str:
        docstring = found.docstring or _inherited_docstring(found)
        if docstring is None:
            self.undocumented.append(found.path)
            return ""
        return "\n\n".join(map(_section, docstring.parse("google", warnings=False, returns_multiple_items=False)))


def _resolved(member: griffe.Object | griffe.Alias | None) -> griffe.Object | None:
    """None for a name that another package defines."""
    try:
        return member.final_target if member is not None and member.is_alias else member
    except griffe.AliasResolutionError:
        return None


def _member_paths(owner: griffe.Class) -> list[str]:
    return [found.path for found in map(_resolved, owner.all_members.values()) if found]


def _is_internal(found: griffe.Object) -> bool:
    return bool(found.docstring and found.docstring.value.startswith(INTERNAL))


def _inherited_docstring(found: griffe.Object) -> griffe.Docstring | None:
    bases = found.parent.mro() if found.parent.is_class else []
    inherited = [_resolved(base.members.get(found.name)) for base in bases]
    return next((member.docstring for member in inherited if member and member.docstring), None)


def _signature(name: str, found: griffe.Object) -> str:
    if found.is_attribute or (found.is_class and not found.parameters):
        return ""
    parts, has_star = [], False
    for parameter in found.parameters:
        kind = parameter.kind.value
        if parameter.name in ("self", "cls") or (found.is_class and parameter.name.startswith("_")):
            continue
        if kind == "keyword-only" and not has_star:
            parts.append("*")
        has_star = has_star or kind in ("keyword-only", "variadic positional")
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(kind, "")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default is not None and not stars else ""
        parts.append(f"{stars}{parameter.name}{annotation}{default}")
    start = f"async {name}" if "async" in found.labels else name
    returns = f" -> {found.returns}" if found.is_function and found.returns else ""
    line = f"{start}({', '.join(parts)}){returns}"
    return line if len(line) <= 110 else f"{start}(\n" + "".join(f"    {part},\n" for part in parts) + f"){returns}"


def _section(section: griffe.DocstringSection) -> str:
    kind = section.kind.value
    if kind == "text":
        return section.value
    if kind == "admonition":
        return f"{section.title}: {section.value.contents}"
    if kind in ("returns", "yields"):
        return f"{kind.capitalize()}: " + " ".join(_one_line(item.description) for item in section.value)
    label = "Raises " if kind == "raises" else ""
    items = [(getattr(item, "name", None) or item.annotation, item.description) for item in section.value]
    return "\n".join(f"- {label}`{name}`: {_one_line(description)}" for name, description in items)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def pages() -> dict[str, str]:
    reference = Reference()
    files = {f"{title}.md": reference.page(title, {m: [m] for m in modules}) for title, modules in PAGES.items()}
    ours = {
        f"autogen.{path}".rstrip("."): [source for source in sources if source.startswith("tertulia")]
        for path, sources in classic_paths().items()
    }
    files["classic.md"] = reference.page("names that only `autogen` has", ours)
    if reference.undocumented:
        sys.exit("These public names need a docstring:\n" + "\n".join(sorted(set(reference.undocumented))))
    links = [f"| [{title.capitalize()}]({title}.md) | `{'`, `'.join(modules)}` |" for title, modules in PAGES.items()]
    rows = ["| Page | Modules |", "|---|---|", *links, "| [Classic](classic.md) | Names that only `autogen` has |"]
    files["README.md"] = f"{NOTICE}\n\n# API reference\n\n" + "\n".join(rows) + "\n"
    return files


if __name__ == "__main__":
    main(ROOT / "docs/reference", pages())
