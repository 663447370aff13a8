"""What a search found."""

import math
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from tertulia.errors import require
from tertulia.messages import Json
from tertulia.tuning.asking import priced
from tertulia.tuning.evaluation import tokens
from tertulia.tuning.trials import Trial
from tertulia.usage import Usage

_MARKS = {
    "finished": {"label": "finished", "marker": "o", "color": "#0072B2"},
    "outscored": {"label": "pruned: outscored", "marker": "v", "color": "#999999"},
    "too costly": {"label": "too costly", "marker": "x", "color": "#D55E00"},
}


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${Decimal(f'{amount:.3g}'):f}"


@dataclass(repr=False)
class Analysis:
    trials: list[Trial]
    best_trial: Trial
    metric: str
    mode: str
    inference_budget: float
    usages: list[Usage]

    @property
    def best_config(self) -> Json:
        return dict(self.best_trial.config)

    @property
    def best_result(self) -> Json:
        return self.best_trial.result | {"config": self.best_trial.varied}

    @property
    def total_cost(self) -> float:
        """What counts against `optimization_budget`: every call, cached or not."""
        return float(priced(self.usages)["cost"])

    @property
    def actual_cost(self) -> float:
        """What this run paid."""
        return float(priced([usage for usage in self.usages if not usage.cached])["cost"])

    def __repr__(self) -> str:
        best, used = self.best_trial, f"{tokens(self.usages):,} tokens"
        if priced(self.usages).get("cost_unknown"):
            used += " at an unknown price"
        else:
            used += f", {dollars(self.total_cost)} ({dollars(self.actual_cost)} without cached answers)"
        place = f"trial {self.trials.index(best) + 1} of {len(self.trials)}"
        return f"Best: {place}, {self.metric} {best.result[self.metric]:.3g}. The search used {used}."

    def plot(self, path: str | Path | None = None) -> Any:
        """Draw each scored trial's quality against its cost. Gives the Matplotlib figure, and saves it to `path`."""
        scored = [trial for trial in self.trials if trial.items]
        in_dollars = all(t.result["inference_cost"] and not t.result.get("cost_unknown") for t in scored)

        def place(trial: Trial) -> tuple[float, float]:
            return trial.result["inference_cost"] if in_dollars else trial.tokens_per_item, trial.result[self.metric]

        figure = require("matplotlib.figure", "tune").Figure(figsize=(8, 5), layout="constrained")
        axes = figure.subplots()
        for status, marks in _MARKS.items():
            if places := [place(trial) for trial in scored if trial.status == status]:
                axes.scatter(*zip(*places, strict=True), zorder=3, **marks)
        best = f"best: trial {self.trials.index(self.best_trial) + 1}"
        axes.scatter(*place(self.best_trial), marker="*", s=320, color="#E69F00", zorder=4, label=best)
        if in_dollars and self.inference_budget < math.inf:
            axes.axvline(self.inference_budget, color="#D55E00", linestyle="--", label="inference budget")
        axes.set_xlabel(f"{'dollars' if in_dollars else 'tokens'} for one item")
        axes.set_ylabel(f"{self.metric} ({'higher' if self.mode == 'max' else 'lower'} is better)", parse_math=False)
        unscored = len(self.trials) - len(scored)
        axes.set_title(f"{len(self.trials)} trials" + (f", {unscored} of them stopped before scoring" * bool(unscored)))
        axes.set_xlim(left=0)
        axes.locator_params(axis="x", nbins=6)  # small prices make long labels
        axes.grid(alpha=0.2)
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        if path:
            figure.savefig(path, dpi=120)
        return figure
