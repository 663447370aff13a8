"""`Completion` and `ChatCompletion`: the class-method API of AutoGen 0.1."""

import logging
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn
from urllib.parse import unquote

from tertulia import _bridge
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.cache import AbstractCache, DiskCache
from tertulia.tuning import evaluation
from tertulia.tuning.analysis import Analysis
from tertulia.tuning.asking import Asker, is_busy, texts
from tertulia.tuning.evaluation import Aggregate, EvalFunc
from tertulia.tuning.search import Search
from tertulia.tuning.trials import TrialRunner

_SEED = 41
_CONCURRENCY = 8


async def _create(
    cls: type["Completion"],
    /,
    context: Json | None = None,
    use_cache: bool | None = None,
    config_list: list[Json] | None = None,
    filter_func: Any = None,
    raise_on_ratelimit_or_timeout: bool = True,
    allow_format_str_template: bool = False,
    **config: Any,
) -> Any:
    """Complete a `prompt` or `messages`, with templates filled from `context`."""
    config.update(config_list=config_list, filter_func=filter_func, allow_format_str_template=allow_format_str_template)
    try:
        return (await cls._asker(config, _take_cache(config, use_cache)).ask(context)).response
    except Exception as error:
        if raise_on_ratelimit_or_timeout or not is_busy(error):
            raise
        return -1


async def _test(
    cls: type["Completion"],
    /,
    data: Iterable[Json],
    eval_func: EvalFunc | None = None,
    use_cache: bool | None = None,
    agg_method: str | Aggregate | Mapping[str, Aggregate] = "avg",
    return_responses_and_per_instance_result: bool = False,
    logging_level: int = logging.WARNING,
    *,
    concurrency: int = _CONCURRENCY,
    **config: Any,
) -> Any:
    """Score one config on every item. With no `eval_func`, that of the last `tune` serves."""
    items, how = evaluation.checked_items(data, concurrency), evaluation.aggregator(agg_method)
    if (eval_func := eval_func or cls._last_eval_func) is None:
        raise ConfigError("test needs an eval_func, unless tune has run before it.")
    cache = _take_cache(config, use_cache)
    scored = await evaluation.evaluate(
        cls._asker(evaluation.formatting(config, items), cache), items, eval_func, concurrency
    )
    result = evaluation.summary(scored, how)
    if not return_responses_and_per_instance_result:
        return result
    return result, [item.metrics for item in scored], [texts(item.answer.response, True) for item in scored]


async def _tune(
    cls: type["Completion"],
    /,
    data: Iterable[Json],
    metric: str,
    mode: str,
    eval_func: EvalFunc,
    log_file_name: str | Path | None = None,
    inference_budget: float | None = None,
    optimization_budget: float | None = None,
    num_samples: int = 1,
    logging_level: int = logging.WARNING,
    *,
    use_cache: bool = True,
    concurrency: int = _CONCURRENCY,
    prune: bool = True,
    search_seed: int = 0,
    **config: Any,
) -> tuple[Json, Analysis]:
    """Search for the settings with the best mean `metric`. The budgets are dollars: for one item, and for the search.

    A constant pins a setting and a `flaml.tune` domain varies it. Answers are cached, so the same call resumes.
    """
    items, cache = evaluation.checked_items(data, concurrency), _take_cache(config, use_cache)
    each, whole = (math.inf if cap is None else cap for cap in (inference_budget, optimization_budget))
    runner = TrialRunner(items, eval_func, metric, mode, each, whole, concurrency, prune)
    log = Path(log_file_name) if log_file_name else None
    search = Search(runner, lambda config: cls._asker(config, cache), log, is_quiet=logging_level > logging.WARNING)
    analysis = await search.run(config, num_samples, search_seed)
    Completion._last_eval_func = eval_func
    return analysis.best_config, analysis


def _take_cache(config: Json, use_cache: bool | None) -> AbstractCache | None:
    """The cache that a call asks for, if any. Its settings leave the config."""
    cache: AbstractCache | None = config.pop("cache", None)
    has_seed, seed = "cache_seed" in config, config.pop("cache_seed", None)
    if use_cache is False:
        return None
    if cache is not None:
        return cache
    if has_seed:
        return None if seed is None else DiskCache(seed)
    return Completion._cache or (DiskCache(_SEED) if use_cache else None)


_creating, _testing, _tuning = _bridge.twins(_create), _bridge.twins(_test), _bridge.twins(_tune)


class Completion:
    """A prompt goes as one user message, except to OpenAI's few models that have no chat."""

    retry_wait_time: ClassVar[float] = 10
    max_retry_period: ClassVar[float] = 120
    request_timeout: ClassVar[float | None] = None

    _always_chat = False
    _cache: ClassVar[DiskCache | None] = None
    _last_eval_func: ClassVar[Any] = None

    create, a_create = classmethod(_creating[0]), classmethod(_creating[1])
    test, a_test = classmethod(_testing[0]), classmethod(_testing[1])
    tune, a_tune = classmethod(_tuning[0]), classmethod(_tuning[1])

    @staticmethod
    def extract_text(response: Any) -> list[str]:
        return texts(response)

    @staticmethod
    def extract_text_or_function_call(response: Any) -> list[Any]:
        """For each choice its text, or its message if that has calls."""
        return texts(response, with_calls=True)

    @staticmethod
    def cost(response: Json) -> float:
        return float(response["cost"])

    @staticmethod
    def set_cache(seed: int | str | None = _SEED, cache_path_root: str | Path = ".cache") -> None:
        """Cache every later call of both classes. A seed of None undoes that."""
        Completion._cache = None if seed is None else DiskCache(seed, cache_path_root)

    @staticmethod
    def clear_cache(seed: int | str | None = None, cache_path_root: str | Path = ".cache") -> None:
        """Forget the answers of one seed, or of all. Whatever else the folder holds stays."""
        seeds = [unquote(folder.name) for folder in Path(cache_path_root).glob("*/")] if seed is None else [seed]
        for each in seeds:
            DiskCache(each, cache_path_root).clear()

    @staticmethod
    def start_logging(*args: Any, **kwargs: Any) -> NoReturn:
        raise ConfigError(
            "Completion keeps no log. Use runtime_logging.start() to store every call, "
            'tertulia.events.subscribe to hear them, or response["cost"] for the cost of one.'
        )

    stop_logging = print_usage_summary = start_logging

    @classmethod
    def _asker(cls, config: Json, cache: AbstractCache | None) -> Asker:
        shared = {"retry_wait_time": cls.retry_wait_time, "max_retry_period": cls.max_retry_period}
        shared |= {"request_timeout": cls.request_timeout} if cls.request_timeout else {}
        return Asker(shared | config | {"cache": cache}, cls._always_chat)


class ChatCompletion(Completion):
    """A prompt always goes as one user message."""

    _always_chat = True
