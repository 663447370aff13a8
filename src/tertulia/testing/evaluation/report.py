"""What an evaluation found, and how two of them differ."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tertulia.errors import ConfigError
from tertulia.messages import Json

_Z = 1.96  # for 95%


@dataclass
class CaseResult:
    """How one case went.

    Args:
        id: The case's id.
        task: What the team was asked.
        expected: The case's right answer.
        fingerprint: A hash of the whole case.
        answer: What the team answered.
        solved: The scorer's verdict. False after an error.
        stop_reason: Why the chat ended, or "error". None if there was no chat.
        error: The exception that the team or the scorer raised, as text.
        calls: The team's model calls, with those for selection, nested chats and summaries.
        tokens: The prompt and completion tokens of those calls.
        cost: Their price in dollars. None if a model's price is unknown.
        scoring_tokens: What the scorer used, which the other figures leave out.
        seconds: How long the team took.
        transcript: Every message, as `{name, content}`.
    """

    id: str
    task: str
    expected: Any
    fingerprint: str
    answer: str = ""
    solved: bool = False
    stop_reason: str | None = None
    error: str | None = None
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    scoring_tokens: int = 0
    seconds: float = 0.0
    transcript: list[Json] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        heading = f"Case {self.id}: {'solved' if self.solved else 'not solved'} ({self.stop_reason or 'no chat'})"
        said = [f"[{message['name']}]\n{message['content']}" for message in self.transcript] or [self.task]
        facts = [f"Expected: {self.expected}", f"Answer: {self.answer}", f"Error: {self.error}" if self.error else ""]
        return "\n\n".join([heading, *said, "\n".join(facts).strip()])


@dataclass
class Report:
    """The results of an evaluation. `print(report)` gives its figures, and `report[id]` one case's result.

    Args:
        team: The name of what was evaluated.
        scorer: What judged the answers.
        total: The number of cases, with any that the budget or an interruption left unfinished.
        results: The finished cases, in the order of the cases.
        path: The file that holds the results, if there is one.
    """

    team: str
    scorer: str
    total: int
    results: list[CaseResult] = field(default_factory=list, repr=False)
    path: Path | None = None

    def __getitem__(self, case_id: str | int) -> CaseResult:
        for result in self.results:
            if result.id == str(case_id):
                return result
        raise ConfigError(f"No finished case has the id {str(case_id)!r}.")

    @property
    def solved(self) -> int:
        """How many cases were solved."""
        return sum(result.solved for result in self.results)

    @property
    def share(self) -> float:
        """The share of all cases that were solved, from 0 to 1. An unfinished case counts as not solved."""
        return self.solved / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the share."""
        middle = self.solved + _Z**2 / 2
        margin = _Z * math.sqrt(self.solved * (1 - self.share) + _Z**2 / 4)
        scale = self.total + _Z**2
        return max(0.0, (middle - margin) / scale), min(1.0, (middle + margin) / scale)

    @property
    def failures(self) -> list[CaseResult]:
        """The finished cases that were not solved."""
        return [result for result in self.results if not result.solved]

    @property
    def errors(self) -> int:
        """How many cases raised an exception."""
        return sum(result.error is not None for result in self.results)

    @property
    def unfinished(self) -> int:
        """How many cases the budget or an interruption left without a result."""
        return self.total - len(self.results)

    @property
    def calls(self) -> int:
        """The team's model calls in all finished cases."""
        return sum(result.calls for result in self.results)

    @property
    def tokens(self) -> int:
        """The prompt and completion tokens of those calls."""
        return sum(result.tokens for result in self.results)

    @property
    def cost(self) -> float | None:
        """Their price in dollars. None if a model's price is unknown."""
        costs = [result.cost for result in self.results if result.cost is not None]
        return sum(costs) if len(costs) == len(self.results) else None

    @property
    def seconds(self) -> float:
        """The cases' times added up. Cases overlap, so the run itself took less."""
        return sum(result.seconds for result in self.results)

    @property
    def stop_reasons(self) -> dict[str, int]:
        """How many cases ended in each way, commonest first."""
        return dict(Counter(result.stop_reason or "no chat" for result in self.results).most_common())

    def figures(self) -> Json:
        """Every figure of the report, and the ids of its failures, as JSON data."""
        names = "team scorer total solved share interval errors unfinished calls tokens cost seconds stop_reasons"
        figures = {name: getattr(self, name) for name in names.split()}
        return figures | {"failures": [result.id for result in self.failures], "path": self.path and str(self.path)}

    def compare(self, baseline: "Report") -> "Comparison":
        """Set this run against another, on the cases that both finished.

        Args:
            baseline: The earlier run. A case is matched by its content, so its place in the file may have changed.
        """
        earlier: dict[str, list[CaseResult]] = {}
        for result in baseline.results:
            earlier.setdefault(result.fingerprint, []).append(result)
        pairs = [(earlier[now.fingerprint].pop(0), now) for now in self.results if earlier.get(now.fingerprint)]
        if not pairs:
            raise ConfigError("The two runs have no finished case in common, so they cannot be compared.")
        before = Report(baseline.team, baseline.scorer, len(pairs), [pair[0] for pair in pairs])
        return Comparison(before, Report(self.team, self.scorer, len(pairs), [pair[1] for pair in pairs]))

    def __str__(self) -> str:
        low, high = self.interval
        cost = "cost unknown" if self.cost is None else f"${self.cost:.4f}"
        scoring = sum(result.scoring_tokens for result in self.results)
        rows = {
            "Solved": f"{self.solved} of {self.total}: {self.share:.0%} (95% interval {low:.0%} to {high:.0%})",
            "Unfinished": self.unfinished and f"{self.unfinished}, counted as not solved",
            "Errors": self.errors and f"{self.errors}, counted as not solved",
            "Scored by": self.scorer + (f", with {scoring:,} tokens" if scoring else ""),
            "Used": f"{self.calls:,} calls, {self.tokens:,} tokens, {cost}",
            "Time": self.results and f"{self.seconds / len(self.results):.1f} s a case",
            "Stopped": ", ".join(f"{reason} {count}" for reason, count in self.stop_reasons.items()),
        }
        return "\n".join(f"{label:<11}{text}" for label, text in rows.items() if text)


@dataclass
class Comparison:
    """Two runs on the same cases.

    Args:
        before: The baseline's results for the cases that both runs finished.
        after: The other run's results for them, in the same order.
    """

    before: Report
    after: Report

    @property
    def gained(self) -> list[CaseResult]:
        """The cases that are solved now and were not before."""
        return [now for was, now in self._pairs() if now.solved and not was.solved]

    @property
    def lost(self) -> list[CaseResult]:
        """The cases that were solved before and are not now."""
        return [now for was, now in self._pairs() if was.solved and not now.solved]

    @property
    def p_value(self) -> float:
        """The chance of a split this uneven between two equally good teams: McNemar's exact test, two-sided."""
        gained, lost = len(self.gained), len(self.lost)
        as_uneven = sum(math.comb(gained + lost, count) for count in range(min(gained, lost) + 1))
        return min(1.0, 2 * as_uneven / (1 << (gained + lost)))

    def figures(self) -> Json:
        """The comparison as JSON data."""
        gained, lost = ([result.id for result in results] for results in (self.gained, self.lost))
        return {"shared": self.after.total, "gained": gained, "lost": lost, "p_value": self.p_value}

    def _pairs(self) -> list[tuple[CaseResult, CaseResult]]:
        return list(zip(self.before.results, self.after.results, strict=True))

    def __str__(self) -> str:
        before, after = self.before, self.after
        verdict = "more than chance would explain" if self.p_value < 0.05 else "which chance could explain"
        lines = [
            f"Against {before.team}, on {after.total} shared cases: {before.solved} -> {after.solved} solved, "
            f"{before.tokens:,} -> {after.tokens:,} tokens",
            f"{len(self.gained)} gained and {len(self.lost)} lost, {verdict} (p = {self.p_value:.2g})",
        ]
        for label, results in (("Gained", self.gained), ("Lost", self.lost)):
            if results:
                lines.append(f"{label}: {', '.join(result.id for result in results)}")
        if before.scorer != after.scorer:
            lines.append(f"The scorers differ: {before.scorer}, then {after.scorer}.")
        return "\n".join(lines)
