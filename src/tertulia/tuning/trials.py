"""One trial: a config meets twice as many items in each round, until it has met all or is clearly out."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, SupportsFloat

from tertulia.errors import ConfigError, ContextOverflow
from tertulia.messages import Json
from tertulia.tuning.asking import Asker, priced
from tertulia.tuning.evaluation import EvalFunc, Scored, UsageLog, evaluate, summary, tokens

FIRST_ROUND = 4
_HEADROOM = 0.95  # answers vary in length, so aim just below the budget
Status = Literal["finished", "too costly", "outscored", "refused", "out of budget"]


@dataclass
class Trial:
    config: Json
    varied: Json  # the part of the config that the search chose
    status: Status = "finished"
    items: int = 0
    tokens: int = 0
    result: Json = field(default_factory=dict)  # mean metrics on those items, cost, total_cost and inference_cost
    tokens_per_item: float = 0
    affordable_n: float = 0  # the answers to one item that inference_budget would pay for
    error: str = ""
    losses: list[float] = field(default_factory=list, repr=False)  # the metric on each item, signed so that less wins


def at_least(sample: list[float], population: int) -> float:
    """A bound that the mean of the whole population exceeds about 95 times in 100, from a random sample of it."""
    size, mean = len(sample), statistics.fmean(sample)
    if size == population:
        return mean
    student = 1.65 + 2 / (size - 1)
    return mean - student * statistics.stdev(sample) * math.sqrt(1 / size - 1 / population)


@dataclass
class TrialRunner:
    """Runs trials on the same items, and remembers the best."""

    items: list[Json]
    eval_func: EvalFunc
    metric: str
    mode: str
    inference_budget: float
    optimization_budget: float
    concurrency: int
    prune: bool
    meter: UsageLog = field(default_factory=UsageLog)
    best: Trial | None = None

    def is_spent(self) -> bool:
        return self.meter.cost >= self.optimization_budget

    async def run(self, trial: Trial, asker: Asker, on_round: Callable[[int], Any]) -> None:
        before = len(self.meter.usages)
        try:
            trial.status = await self._probe(trial, asker) or await self._race(trial, asker, on_round)
        except Exception as error:
            # Settings that a server does not take are a poor trial. A bad key or a dead server ends the search.
            if not isinstance(error, ContextOverflow) and getattr(error, "status_code", None) not in (400, 422):
                raise
            trial.status, trial.error = "refused", str(error)
        usages = self.meter.usages[before:]
        trial.tokens = tokens(usages)
        trial.result |= priced(usages) | {"total_cost": self.meter.cost}
        if trial.status == "finished" and (self.best is None or _rank(trial) < _rank(self.best)):
            self.best = trial

    def loss(self, trial: Trial) -> float:
        """What the searcher is told. Far too costly is worse than a little too costly, which leads it back."""
        if trial.status == "finished":
            return statistics.fmean(trial.losses)
        if trial.status == "outscored" and self.best:
            return statistics.fmean(self.best.losses) + statistics.fmean(self._behind(trial))
        return 1e9 * (trial.result["inference_cost"] / self.inference_budget if trial.status == "too costly" else 1e3)

    async def _probe(self, trial: Trial, asker: Asker) -> Status | None:
        """Learn what `n` answers would cost from fewer. Their number doubles only while the verdict is in doubt."""
        wanted, n = trial.config.get("n", 1), 1
        while n < wanted and self.prune and self.inference_budget < math.inf:
            if (scored := await self._round(asker, self.items[:FIRST_ROUND], None, n=n)) is None:
                return "out of budget"
            costs = [s.answer.prompt_cost + (s.cost - s.answer.prompt_cost) * wanted / n for s in scored]
            if self._is_too_costly(costs):
                trial.result = {"inference_cost": statistics.fmean(costs)}
                return "too costly"
            n = wanted if statistics.fmean(costs) <= self.inference_budget else 2 * n
        return None

    async def _race(self, trial: Trial, asker: Asker, on_round: Callable[[int], Any]) -> Status:
        scored: list[Scored] = []
        while len(scored) < len(self.items):
            upto = max(FIRST_ROUND, 2 * len(scored)) if self.prune else len(self.items)
            if (fresh := await self._round(asker, self.items[len(scored) : upto], self.eval_func)) is None:
                return "out of budget"
            scored += fresh
            trial.losses += map(self._loss_of, fresh)
            trial.items, trial.result = len(scored), summary(scored)
            trial.tokens_per_item = sum(tokens(item.answer.usages) for item in scored) / len(scored)
            prompt_cost = statistics.fmean(item.answer.prompt_cost for item in scored)
            if (answer_cost := (trial.result["inference_cost"] - prompt_cost) / trial.config.get("n", 1)) > 0:
                trial.affordable_n = (_HEADROOM * self.inference_budget - prompt_cost) / answer_cost
            on_round(trial.items)
            if self._is_too_costly([item.cost for item in scored]):
                return "too costly"
            if self._is_outscored(trial):
                return "outscored"
        return "finished"

    async def _round(
        self, asker: Asker, items: list[Json], eval_func: EvalFunc | None, **changes: Any
    ) -> list[Scored] | None:
        """None if the budget ends before the last item, whether or not that was in flight: timing picks no winner."""
        before = self.meter.cost
        scored = await evaluate(asker, items, eval_func, self.concurrency, self.is_spent, **changes)
        before_last = before + priced([usage for item in scored[:-1] for usage in item.usages])["cost"]
        return scored if len(scored) == len(items) and before_last < self.optimization_budget else None

    def _is_too_costly(self, costs: list[float]) -> bool:
        certain = sum(costs) / len(self.items)
        return max(certain, at_least(costs, len(self.items))) > self.inference_budget * (1 + 1e-9)

    def _is_outscored(self, trial: Trial) -> bool:
        if self.best is None or trial.items == len(self.items):
            return False
        behind = self._behind(trial)
        # Near the best config no bound settles anything, so, as in successive halving, a trial must earn later rounds.
        is_dearer = trial.result["inference_cost"] > self.best.result["inference_cost"] * (1 + 1e-9)
        has_earned_it = sum(behind) < 0 or (sum(behind) == 0 and not is_dearer)
        is_due = trial.items >= max(2 * FIRST_ROUND, len(self.items) / 4)
        return (is_due and not has_earned_it) or at_least(behind, len(self.items)) > 0

    def _behind(self, trial: Trial) -> list[float]:
        """Item by item against the best, so that hard items count against nobody."""
        return [own - best for own, best in zip(trial.losses, self.best.losses if self.best else (), strict=False)]

    def _loss_of(self, item: Scored) -> float:
        value = (item.metrics | {"inference_cost": item.cost}).get(self.metric)
        if not isinstance(value, SupportsFloat) or not math.isfinite(value):
            raise ConfigError(f"eval_func must give a number for the metric {self.metric!r}. It gave {item.metrics}.")
        return float(value) if self.mode == "min" else -float(value)


def _rank(trial: Trial) -> tuple[float, ...]:
    return statistics.fmean(trial.losses), trial.result["inference_cost"], trial.tokens_per_item
