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
    written_tokens: int = 0  # prompt tokens that the provider wrote to its cache, at a higher price
    written_for_an_hour: int = 0  # those of them that it keeps longer, at a higher price still

    @property
    def cost(self) -> float | None:
        """Dollars, or None when the price is unknown."""
        if self.usd is not None:
            return self.usd
        for model in (self.model, self.asked_for):
            if rates := rates_for(model):
                if self.prompt_tokens > _BELOW_ANY_TIER or self.written_for_an_hour:
                    return _listed(model, self)
                fresh = self.prompt_tokens - self.reused_tokens - self.written_tokens
                counts = (fresh, self.reused_tokens, self.completion_tokens, self.written_tokens)
                return sum(count * rate for count, rate in zip(counts, rates, strict=True))
        return None


def rates_for(model: str) -> tuple[float, ...] | None:
    """List prices of one token: fresh, read from the provider's cache, generated, and written to that cache."""
    return _rates(model, int(time.time() // 1800))  # a few prices change with the time of day


@lru_cache(maxsize=256)
def _rates(model: str, _half_hour: int) -> tuple[float, ...] | None:
    fresh = Usage(model, prompt_tokens=1000)
    kinds = fresh, fresh._replace(reused_tokens=1000), Usage(model, 0, 1000), fresh._replace(written_tokens=1000)
    try:
        return tuple(_listed(model, thousand) / 1000 for thousand in kinds)
    except LookupError:
        return None


def _listed(model: str, usage: Usage) -> float:
    import genai_prices

    counts = {
        "input_tokens": usage.prompt_tokens,
        "cache_read_tokens": usage.reused_tokens,
        "cache_write_tokens": usage.written_tokens,
        "cache_write_1h_tokens": usage.written_for_an_hour,
        "output_tokens": usage.completion_tokens,
    }
    tokens = genai_prices.Usage(**{kind: count for kind, count in counts.items() if count})
    seller = "aws" if "anthropic.claude" in model else None  # as Bedrock names it
    return float(genai_prices.calc_price(tokens, model, provider_id=seller).total_price)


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
