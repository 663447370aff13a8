"""Asking one config about many items at once, and scoring its answers."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

from tertulia import _bridge, events
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.tuning.asking import Asker, Completed, priced, templates, texts
from tertulia.tuning.workers import check_concurrency, run_each
from tertulia.usage import Usage

EvalFunc = Callable[..., Any]
Aggregate = Callable[[list[Any]], Any]
_AGGREGATES: dict[str, Aggregate] = {"avg": statistics.fmean, "average": statistics.fmean, "median": statistics.median}


@dataclass
class Scored:
    """One item's outcome."""

    answer: Completed
    metrics: Json
    usages: list[Usage]  # with the calls that eval_func made

    @property
    def cost(self) -> float:
        return float(self.answer.response["cost"])


class UsageLog:
    """A subscriber that adds up model calls. Cached ones count too, so that a repeated search takes the same path."""

    def __init__(self) -> None:
        self.usages: list[Usage] = []
        self._cost, self._counted = 0.0, 0

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.ModelCalled):
            self.usages.append(event.usage)

    @property
    def cost(self) -> float:
        fresh = self.usages[self._counted :]
        self._counted += len(fresh)
        self._cost += float(priced(fresh)["cost"])
        return self._cost


def tokens(usages: Iterable[Usage]) -> int:
    return sum(usage.prompt_tokens + usage.completion_tokens for usage in usages)


def checked_items(data: Iterable[Json], concurrency: int) -> list[Json]:
    items = list(data)
    if not items or not all(isinstance(item, Mapping) and item for item in items):
        raise ConfigError('data must be a list of dicts, like [{"prompt": "What is 2 + 2?", "solution": "4"}].')
    check_concurrency(concurrency)
    return items


def formatting(config: Json, items: list[Json]) -> Json:
    """The config with string templates turned on, unless it uses functions. A template that cannot work is refused."""
    config = {"allow_format_str_template": not any(map(callable, templates(config)))} | config
    for template in templates(config) if config["allow_format_str_template"] else ():
        for index, item in enumerate(items if isinstance(template, str) else ()):
            try:
                str(template).format(**item)
            except (LookupError, ValueError, AttributeError) as error:
                raise ConfigError(
                    f"The template {template!r} does not fit data[{index}], whose keys are {list(item)}: {error!r}. "
                    "Name those keys in prompt or messages, and write a literal brace twice."
                ) from None
    return config


async def evaluate(
    asker: Asker,
    items: Sequence[Json],
    eval_func: EvalFunc | None,
    concurrency: int,
    must_stop: Callable[[], bool] = bool,
    **changes: Any,
) -> list[Scored]:
    """Outcomes in the order of the items. No item starts once `must_stop()`, so the last ones may be missing."""
    return await run_each(items, lambda item: _score(asker, item, eval_func, changes), concurrency, must_stop)


async def _score(asker: Asker, item: Json, eval_func: EvalFunc | None, changes: Json) -> Scored:
    meter = UsageLog()
    with events.subscribe(meter):
        answer = await asker.ask(item, **changes)
        metrics = await _bridge.call(eval_func, texts(answer.response, with_calls=True), **item) if eval_func else {}
    if not isinstance(metrics, Mapping):
        raise TypeError(f'eval_func must return a dict of metrics, like {{"success": 1}}, not {metrics!r}.')
    return Scored(answer, dict(metrics), meter.usages)


def aggregator(method: str | Aggregate | Mapping[str, Aggregate]) -> Callable[[str], Aggregate]:
    """Gives the function that sums up each metric."""
    if isinstance(method, Mapping) and all(map(callable, method.values())):
        return lambda name: method.get(name, statistics.fmean)
    if callable(chosen := _AGGREGATES.get(method) if isinstance(method, str) else method):
        return lambda name: chosen
    raise ConfigError(f'agg_method must be "avg", "median", a function or a dict of functions, not {method!r}.')


def summary(scored: list[Scored], how: Callable[[str], Aggregate] = lambda name: statistics.fmean) -> Json:
    """Each numeric metric over the items that have it, the cost of all and the mean cost of one."""
    columns: dict[str, list[Any]] = {}
    for item in scored:
        for name, value in item.metrics.items():
            if value is not None:
                columns.setdefault(name, []).append(value)
    numeric = {name: values for name, values in columns.items() if all(isinstance(v, SupportsFloat) for v in values)}
    total = priced([usage for item in scored for usage in item.answer.usages])
    result = {name: how(name)(values) for name, values in numeric.items()}
    return result | total | {"inference_cost": total["cost"] / len(scored)}
