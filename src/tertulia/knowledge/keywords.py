"""Keyword search in any language, with no stemmer, dictionary or list of stop words.

Words are indexed whole and as runs of four characters, so that inflected, prefixed and compounded forms share most of
their terms. Scripts that do not separate words are indexed as runs of characters alone.
"""

import math
import sqlite3
import unicodedata
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from tertulia.errors import require

_SYLLABLES = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Yi}"
_UNSPACED = r"\p{Line_Break=Complex_Context}"  # Thai, Lao, Khmer, Burmese and their relatives
_LETTERS = r"\p{L}\p{M}\p{N}"
_WORDS = rf"(?V1)([[{_SYLLABLES}]&&[\p{{L}}\p{{N}}]]+)|([{_UNSPACED}]+)|([[{_LETTERS}]--[{_SYLLABLES}{_UNSPACED}]]+)"
# What people often leave out when they type: accents, Hebrew and Arabic vowel signs, soft hyphens and joiners.
_OPTIONAL = r"(?V1)[\u0300-\u036f\u00ad\u0640\u200c\u200d[\p{Mn}&&[\u0590-\u06ff]]]"
_RAISED = "[⁰¹²³⁴-⁹]+"  # normalising would make these part of the number before them
_CODE_WEIGHT = 5  # a number or a code is one term, where a word of five letters is five
_MOST_TERMS = 200
_MOST_POSTINGS = 20_000  # BM25 costs time for each chunk that has a term, and the commonest terms tell the least


def terms(text: str) -> str:
    """The terms of a text, with spaces between. Deleting from an index repeats this, so it is part of the format."""
    return " ".join(filter(None, map(_terms_between_spaces, text.split())))


@lru_cache(maxsize=50_000)
def _terms_between_spaces(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", _pattern(_RAISED).sub(r" \g<0> ", text))
    folded = _pattern(_OPTIONAL).sub("", decomposed.casefold()).replace("ı", "i")
    found: list[str] = []
    for syllables, unspaced, word in _pattern(_WORDS).findall(unicodedata.normalize("NFC", folded)):
        if syllables:
            found += [*syllables, *_runs(syllables, 2)]
        elif unspaced:
            found += _runs(unspaced, 3) or [unspaced]
        elif len(word) <= 2 or any(map(str.isdigit, word)):  # part of a number or a code means nothing
            found.append(f"_{word}_")
        else:
            found += [f"_{word}_", *_runs(f"_{word}_", 4)]
    return " ".join(found)


def _runs(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]


@cache
def _pattern(source: str) -> Any:
    return require("regex", "knowledge").compile(source)  # `re` knows no scripts, and cuts words at vowel signs


def scores(db: sqlite3.Connection, query: str, chunk_count: int, limit: int, containing: str) -> dict[int, float]:
    """BM25 by chunk id, best first, on a scale where 1 is a chunk that has each of the query's terms once.

    Terms that no chunk has count towards that 1, so a chance match with a query in another language scores little.
    """
    longest_first = sorted(dict.fromkeys(terms(query).split()), key=len, reverse=True)
    # Each term is quoted, so nothing in a query is FTS5 syntax.
    counted = sorted((_chunks_with(db, f'"{term}"'), f'"{term}"') for term in longest_first[:_MOST_TERMS])
    postings = accumulate(count for count, _ in counted)
    chosen = [pair for pair, total in zip(counted, postings, strict=True) if total <= _MOST_POSTINGS]
    chosen += [(count, term) for count, term in chosen if any(map(str.isdigit, term))] * (_CODE_WEIGHT - 1)
    wanted = " OR ".join(term for count, term in chosen if count)
    if not wanted:
        return {}
    full_score = sum(_rarity(count, chunk_count) for count, _ in chosen)
    holds_text = "AND (SELECT instr(content, :containing) FROM chunks WHERE id = terms.rowid)" if containing else ""
    rows = db.execute(
        f"SELECT rowid, -bm25(terms) AS score FROM terms WHERE terms MATCH :wanted {holds_text} "
        "ORDER BY score DESC LIMIT :limit",
        {"wanted": wanted, "containing": containing, "limit": limit},
    )
    return {id: score / full_score for id, score in rows}


def _chunks_with(db: sqlite3.Connection, term: str) -> int:
    select = f"SELECT count(*) FROM (SELECT 1 FROM terms WHERE terms MATCH ? LIMIT {_MOST_POSTINGS + 1})"
    return int(db.execute(select, (term,)).fetchone()[0])


def _rarity(count: int, chunk_count: int) -> float:
    """Inverse document frequency, as FTS5's bm25() has it."""
    if chunk_count < 3:  # any term that occurs then gets the floor, and one that does not would outweigh them all
        count = max(count, 1)
    return max(1e-6, math.log((max(chunk_count - count, 0) + 0.5) / (count + 0.5)))
