"""What the journal and a test's recording share: finding an effect's record, and raising its error again."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from tertulia.messages import Json
from tertulia.secrets import redacted

T = TypeVar("T")
_WELL_KNOWN = ("builtins", "openai", "tertulia.errors")
_FIELDS = ("message", "status_code", "code", "body", "limit", "needed")


class Unused(Generic[T]):
    """Records that wait for their effects. Each is filed under any number of lookups, and is given out once."""

    def __init__(self) -> None:
        self._left: dict[int, tuple[T, tuple[Hashable, ...]]] = {}
        self._filed: dict[Hashable, dict[int, T]] = defaultdict(dict)

    def add(self, record: T, *lookups: Hashable) -> None:
        self._left[id(record)] = record, lookups
        for lookup in lookups:
            self._filed[lookup][id(record)] = record

    def take(self, lookups: Iterable[Hashable], fits: Callable[[T], bool] = lambda record: True) -> T | None:
        """The oldest record that fits, under the first lookup that has one."""
        for lookup in lookups:
            for record in self._filed.get(lookup, {}).values():
                if fits(record):
                    return self.remove(record)
        return None

    def remove(self, record: T) -> T:
        for lookup in self._left.pop(id(record))[1]:
            self._filed[lookup].pop(id(record), None)
        return record

    def __iter__(self) -> Iterator[T]:
        return (record for record, _ in self._left.values())

    def __len__(self) -> int:
        return len(self._left)


def described(error: BaseException) -> Json:
    """An error as JSON, with no key in it. `type` is its nearest class that any program has."""
    classes = type(error).__mro__
    known = next(kind for kind in classes if kind.__module__ in _WELL_KNOWN)
    own = [[kind.__module__, kind.__name__] for kind in classes[: classes.index(known)]]
    fields = {name: value for name, value in vars(error).items() if name in _FIELDS}
    about = {"type": f"{known.__module__}.{known.__name__}", **({"kinds": own} if own else {}), "text": str(error)}
    result: Json = redacted(about | fields)
    return result


def revived(about: Json) -> BaseException | None:
    """An error of the same class, so that the same handlers take it. None if no such class is loaded."""
    names = [*about.get("kinds", ()), about.get("type", "").rpartition(".")[::2]]
    if any(module.partition(".")[0] == "openai" for module, _ in names):
        import openai  # noqa: F401 (the only module that a stored name can make us load)

    for module, name in names:
        kind = getattr(sys.modules.get(module), name, None)
        if isinstance(kind, type) and issubclass(kind, BaseException):
            error = kind.__new__(kind)  # constructors differ, and some want a live response
            error.args = (about["text"],)
            fields = about.get("fields", about)  # the first journals kept them apart
            vars(error).update({name: fields[name] for name in _FIELDS if name in fields})
            return error
    return None
