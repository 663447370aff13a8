"""The search: suggest a config, try it, report it, and go on while the budgets last."""

import json
import math
import random
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from tertulia import _bridge, events, secrets
from tertulia.errors import ConfigError
from tertulia.io import IOStream, printable
from tertulia.messages import Json
from tertulia.tuning.analysis import Analysis, dollars
from tertulia.tuning.asking import Asker
from tertulia.tuning.evaluation import formatting
from tertulia.tuning.space import Searcher, Space
from tertulia.tuning.trials import Trial, TrialRunner

LOG_FORMAT = 1
_MOST_REFUSALS = 10  # in a row; they cost nothing, so no budget would end them


class Search:
    def __init__(
        self, runner: TrialRunner, make_asker: Callable[[Json], Asker], log: Path | None, is_quiet: bool
    ) -> None:
        self._runner, self._make_asker, self._log, self._is_quiet = runner, make_asker, log, is_quiet

    async def run(self, config: Json, num_samples: int, seed: int) -> Analysis:
        runner = self._runner
        space: Space = await _bridge.call(Space, config)
        self._check(space, num_samples)
        random.Random(seed).shuffle(runner.items)  # the first few must stand for all, even if the data is sorted
        if self._log:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            self._log.write_text("")
        searcher, trials = Searcher(space, seed), list[Trial]()
        best_point: Json = {}
        with events.subscribe(runner.meter):
            for point in islice(searcher, None if num_samples == -1 else num_samples):
                trial = Trial(secrets.masked(formatting(space.config(point), [])), secrets.masked(space.varied(point)))
                trials.append(trial)
                self._show(f"Trial {len(trials)}: {_spelled(trial.varied, point)}\n  items:", end="")
                await runner.run(trial, self._make_asker(trial.config), lambda items: self._show(f" {items}", end=""))
                self._report(len(trials), trial)
                if runner.is_spent() or [t.status for t in trials[-_MOST_REFUSALS:]] == ["refused"] * _MOST_REFUSALS:
                    break
                searcher.tell(point, runner.loss(trial), trial.tokens)
                best_point = point if trial is runner.best else best_point
                if runner.best:
                    searcher.try_more_answers(best_point, runner.best.affordable_n)
        if runner.best is None:
            raise ConfigError(_why_no_winner(trials, runner))
        analysis = Analysis(
            trials, runner.best, runner.metric, runner.mode, runner.inference_budget, runner.meter.usages
        )
        self._show(str(analysis))
        return analysis

    def _check(self, space: Space, num_samples: int) -> None:
        """Refuse, before anything is spent, what could not work."""
        runner = self._runner
        if runner.mode not in ("min", "max"):
            raise ConfigError(f'mode must be "min" or "max", not {runner.mode!r}.')
        if not isinstance(num_samples, int) or (num_samples < 1 and num_samples != -1):
            raise ConfigError(f"num_samples must be a whole number from 1 up, or -1 for no cap, not {num_samples!r}.")
        for name in ("inference_budget", "optimization_budget"):
            if not (isinstance(cap := getattr(runner, name), int | float) and cap > 0):
                raise ConfigError(f"{name} must be a number of dollars above 0, or None, not {cap!r}.")
        configs = [formatting(space.config(point), runner.items) for point in space.starts()]
        entries = [entry for config in configs for entry in self._make_asker(config).entries]
        has_budget = min(runner.inference_budget, runner.optimization_budget) < math.inf
        if has_budget and (unpriced := [entry.model for entry in entries if not entry.has_price]):
            raise ConfigError(
                f"A budget in dollars needs a price, and none is known for {unpriced[0]}. Add "
                '"price": [prompt, completion] (dollars per 1000 tokens) to its entry. A nominal one will do.'
            )
        can_be_free = any(entry.price == (0, 0) for entry in entries)
        if num_samples == -1 and not space.is_finite and (runner.optimization_budget == math.inf or can_be_free):
            raise ConfigError(
                "With num_samples=-1 this search would never end. Cap num_samples, "
                'or set optimization_budget and give each free model a nominal "price".'
            )

    def _report(self, number: int, trial: Trial) -> None:
        runner, result = self._runner, trial.result
        facts = ["best so far" if trial is runner.best else trial.status, trial.error]
        if runner.metric in result:
            facts.append(f"{runner.metric} {result[runner.metric]:.3g}")
        if result.get("inference_cost"):
            facts += [f"{dollars(result['inference_cost'])} an item", f"{dollars(result['total_cost'])} in all"]
        self._show(f"{'' if trial.items else ' 0'} of {len(runner.items)}: {', '.join(filter(None, facts))}")
        if self._log:
            record = {"format": LOG_FORMAT, "trial": number, "config": trial.varied}
            record |= {key: getattr(trial, key) for key in ("status", "items", "tokens", "result", "error")}
            line = secrets.scrub(json.dumps(record, default=_name), secrets.secrets_in(trial.varied))
            with self._log.open("a") as log:
                log.write(line + "\n")

    def _show(self, text: str, end: str = "\n") -> None:
        if not self._is_quiet and not events.is_muted():
            IOStream.get_default().print(printable(text), end=end, flush=True)


def _name(value: Any) -> str:
    return getattr(value, "__name__", None) or repr(value)


def _spelled(settings: Json, point: Json) -> str:
    def short(key: str, value: Any) -> str:
        text = f"{value:.2f}" if isinstance(value, float) else _name(value)
        is_unreadable = len(text) > 50 or text == "<lambda>"
        return f"{key}[{point[key]}]" if is_unreadable and key in point else f"{key}={text}"  # its place in the list

    return ", ".join(short(key, settings[key]) for key in sorted(settings)) or "the settings as given"


def _why_no_winner(trials: list[Trial], runner: TrialRunner) -> str:
    reasons = [f"No trial finished, out of {len(trials)}."]
    if costs := [trial.result["inference_cost"] for trial in trials if trial.status == "too costly"]:
        reasons.append(
            f"The cheapest cost {dollars(min(costs))} an item, and inference_budget is "
            f"{dollars(runner.inference_budget)}. Raise that or num_samples, or lower n or max_tokens."
        )
    if errors := [trial.error for trial in trials if trial.error]:
        reasons.append(f"{errors[-1]} To leave a setting out of the search and the request, pass it as None.")
    if runner.is_spent():
        reasons.append(f"optimization_budget ended at {dollars(runner.meter.cost)}. Raise it, or use fewer items.")
    return " ".join(reasons)
