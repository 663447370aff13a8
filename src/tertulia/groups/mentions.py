"""Finding agents' names in what a model wrote."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

_LETTER = r"[^\W_\u2e80-\ud7ff]"  # East Asian text has no spaces, so a name may touch it


def mentions(text: str, names: Sequence[str]) -> dict[str, int]:
    """How often each name occurs as a whole word, in any case. `_` may be written as a space or as `\\_`."""
    pattern, longest_first = _pattern(tuple(names))
    # Names that differ only in case or spacing are told apart by their exact spelling.
    found = (m[0] if m[0] in names else longest_first[(m.lastindex or 1) - 1] for m in pattern.finditer(text))
    return dict(Counter(found)) if names else {}


@lru_cache(maxsize=256)
def _pattern(names: tuple[str, ...]) -> tuple[re.Pattern[str], list[str]]:
    longest_first = sorted(names, key=len, reverse=True)  # so that "Senior Coder" is not also "Coder"
    spellings = [r"(?:\\?_| )".join(map(re.escape, re.split(r"[_ ]", name))) for name in longest_first]
    either = "|".join(f"({spelling})" for spelling in spellings)
    return re.compile(rf"(?<!{_LETTER})(?<!{_LETTER}_)(?:{either})(?!_?{_LETTER})", re.IGNORECASE), longest_first
