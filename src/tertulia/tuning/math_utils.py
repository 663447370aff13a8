"""Scoring answers to maths problems. Nothing here evaluates a model's text as code."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tertulia.messages import Json

__all__ = ["eval_math_responses", "get_answer", "is_equiv", "is_equiv_chain_of_thought", "voting_counts"]

_BOX = re.compile(r"\\(?:boxed|fbox)\b\s*")
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?(?:/\d+)?")
_IN_PROSE = re.compile(rf"-?\\[dt]?frac\{{\d+\}}\{{\d+\}}|{_NUMBER.pattern}")
_PROSE = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}\W*\s|\s[A-Za-z]{2,}|[=\n#]")
_REWRITES = [
    (r"\\(left|right|displaystyle)(?![a-z])|\\[!,;: ]|\\?[$%]|\^\s*\{?\\circ\}?|°|^\*\*|\*\*\.?$|\\[()\[\]]", ""),
    (r"(?<=[\d}])\s*\\(text|mbox|mathrm)\{[A-Za-z ]+\}(\^\d)?$", ""),  # a unit
    (r"\\(?:text|textbf|mbox|mathrm|mathbf)\{([^{}]*)\}", r"\1"),
    (r"^(-?\d+)\s*\\[dt]?frac\{(\d+)\}\{(\d+)\}$", r"\1 \2/\3"),  # a mixed number
    (r"(?<=\d)\s+(?=\d)", "&"),  # "1 1/2" is not 11/2
    (r"\s+", ""),
    (r"^[A-Za-z]=|\.$", ""),
    (r"\\[dt]frac", r"\\frac"),
    (r"\\frac(\w)", r"\\frac{\1}"),
    (r"(\\frac\{[^{}]*\}|\\sqrt|\^)(\w)", r"\1{\2}"),
    (r"^(-?)\\frac\{(-?\d+)\}\{(\d+)\}$", r"\1\2/\3"),
    (r"^--|(?<=\d)\{,\}(?=\d{3})", ""),
]


def get_answer(solution: str | float | None) -> str | None:
    """The last `\\boxed{...}`. With no box, a bare expression as it is, or the last number of a text."""
    text = "" if solution is None else str(solution).strip().replace("−", "-")
    if boxes := list(_BOX.finditer(text)):
        return _argument(text[boxes[-1].end() :])
    if not _PROSE.search(text):
        return text or None
    numbers: list[str] = _IN_PROSE.findall(text)
    return numbers[-1] if numbers else None


def _argument(text: str) -> str | None:
    if not text.startswith("{"):
        return re.split(r"[\s$]", text, maxsplit=1)[0] or None
    depth = 0
    for mark in re.finditer(r"\\.|[{}]", text):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth == 0:
            return text[1 : mark.start()].strip() or None
    return None  # the reply was cut short


def _canonical(answer: str | float) -> str | Fraction:
    text = str(answer).strip()
    if len(text) > 1000:  # no answer is that long, and Python refuses huge numbers
        return text
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    try:
        if mixed := re.fullmatch(r"(-?)(\d+)&(\d+/\d+)", text):
            return (-1 if mixed[1] else 1) * (int(mixed[2]) + Fraction(mixed[3]))
        return Fraction(text.replace(",", "")) if _NUMBER.fullmatch(text) else text
    except (ValueError, ZeroDivisionError):
        return text


def is_equiv(str1: str | float | None, str2: str | float | None) -> bool:
    """Whether two answers are one number, or one expression but for LaTeX's spellings. A missing answer equals none."""
    return str1 is not None and str2 is not None and _canonical(str1) == _canonical(str2)


def is_equiv_chain_of_thought(str1: str | float | None, str2: str | float | None) -> bool:
    """Whether two worked solutions reach one answer."""
    return is_equiv(get_answer(str1), get_answer(str2))


def voting_counts(responses: Sequence[str]) -> dict[int, int]:
    """The votes for each answer, under the index of the first response that gave it."""
    firsts: dict[str | Fraction, int] = {}
    votes: dict[int, int] = {}
    for index, answer in enumerate(map(get_answer, responses)):
        if answer is not None:
            first = firsts.setdefault(_canonical(answer), index)
            votes[first] = votes.get(first, 0) + 1
    return votes


def successes(passed: Sequence[bool]) -> Json:
    """Whether any response passed, and the chance that one of as many new ones would."""
    share = sum(passed) / max(1, len(passed))
    return {"expected_success": 1 - (1 - share) ** len(passed), "success": any(passed)}


def eval_math_responses(responses: Sequence[str], solution: str | float | None = None, **item: Any) -> Json:
    """Score responses against a solution. `success_vote` is for the commonest answer; the earliest wins a tie."""
    expected = get_answer(solution)
    if solution is not None and expected is None:
        raise ValueError(f"The solution {solution!r} has no answer that can be found. Put it in \\boxed{{...}}.")
    passed = [is_equiv(get_answer(response), expected) for response in responses]
    votes = voting_counts(responses)
    winner = max(votes, key=votes.__getitem__, default=None)
    return successes(passed) | {
        "success_vote": float(winner is not None and passed[winner]),
        "voted_answer": None if winner is None else responses[winner],
        "votes": 0 if winner is None else votes[winner],
    }
