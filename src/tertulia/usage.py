"""Tokens and what they cost. Prices are looked up when a cost is read, since the table is slow to load."""

import threading
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from tertulia.messages import Json, plain

TOTAL, ACTUAL = "usage_including_cached_inference", "usage_excluding_cached_inference"
_BELOW_ANY_TIER = 30_000  # prompt tokens; some models charge a higher rate for longer prompts
_lock = threading.Lock()


class Usage(NamedTuple):
    """What one model call used."""

    model: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reused_tokens: int = 0  # prompt tokens that the provider's own cache served
    usd: float | None = None  # set when the config or the backend states the price
    cached: bool = False
    asked_for: str = ""  # the configured name, for when the reported one has no price

    @property
    def cost(self) -> float | None:
        """Dollars, or None when the price is unknown."""
        if self.usd is not None:
            return self.usd
        for model in (self.model, self.asked_for):
            if rates := rates_for(model):
                if self.prompt_tokens > _BELOW_ANY_TIER:
                    return _listed(model, self.prompt_tokens, self.reused_tokens, self.completion_tokens)
                counts = (self.prompt_tokens - self.reused_tokens, self.reused_tokens, self.completion_tokens)
                return sum(count * rate for count, rate in zip(counts, rates, strict=True))
        return None


def rates_for(model: str) -> tuple[float, ...] | None:
    """List prices of one fresh, one reused and one generated token."""
    return _rates(model, int(time.time() // 1800))  # a few prices change with the time of day


@lru_cache(maxsize=256)
def _rates(model: str, _half_hour: int) -> tuple[float, ...] | None:
    try:
        return tuple(_listed(model, *counts) / 1000 for counts in ((1000, 0, 0), (1000, 1000, 0), (0, 0, 1000)))
    except LookupError:
        return None


def _listed(model: str, prompt: int, reused: int, completion: int) -> float:
    import genai_prices

    tokens = genai_prices.Usage(input_tokens=prompt, cache_read_tokens=reused, output_tokens=completion)
    return float(genai_prices.calc_price(tokens, model).total_price)


class Ledger:
    """Adds up calls into the classic usage summaries."""

    def __init__(self) -> None:
        self._unpriced: list[Usage] = []
        self._report = merged(())

    def add(self, usage: Usage) -> None:
        self._unpriced.append(usage)
        if len(self._unpriced) > 10_000:
            self.report()

    def report(self) -> Json:
        with _lock:
            while self._unpriced:
                usage = self._unpriced.pop(0)
                row = _row(usage)
                _add(self._report[TOTAL], usage.model, row)
                if not usage.cached:
                    _add(self._report[ACTUAL], usage.model, row)
            report: Json = plain(self._report)
        return report

    def summary(self, kind: str) -> Json | None:
        summary: Json = self.report()[kind]
        return summary if len(summary) > 1 else None


def _row(usage: Usage) -> Json:
    cost = usage.cost
    return {
        "cost": cost or 0,
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        **({"cost_unknown": True} if cost is None else {}),
    }


def _add(summary: Json, model: str, row: Json) -> None:
    summary["total_cost"] += row["cost"]
    into = summary.setdefault(model, {})
    for key, value in row.items():
        into[key] = True if key == "cost_unknown" else into.get(key, 0) + value


def rows(summary: Json | None) -> dict[str, Json]:
    """A summary's models and their figures."""
    return {model: row for model, row in (summary or {}).items() if model != "total_cost"}


def merged(reports: Iterable[Json]) -> Json:
    whole: Json = {TOTAL: {"total_cost": 0}, ACTUAL: {"total_cost": 0}}
    for report in reports:
        for kind in whole:
            for model, row in rows(report[kind]).items():
                _add(whole[kind], model, row)
    return whole


def describe(summary: Json | None) -> str:
    """One line, such as `$0.0123, 4,100 tokens`."""
    models = rows(summary)
    usd, tokens = (sum(row[key] for row in models.values()) for key in ("cost", "total_tokens"))
    price = f"${usd:.4f}" if usd == 0 or usd >= 0.0001 else f"${usd:.6f}"
    if unknown := ", ".join(model for model, row in models.items() if row.get("cost_unknown")):
        price = f"{price} and more" if usd else "unknown"
        price += f" (no price for {unknown})"
    return f"{price}, {tokens:,} tokens"
