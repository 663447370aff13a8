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
AggMethod = str | Aggregate | Mapping[str, Aggregate]


async def _create(
    cls: type["Completion"], context: Json | None, use_cache: bool | None, must_raise: bool, config: Json
) -> Any:
    try:
        return (await cls.asker(config, _take_cache(config, use_cache)).ask(context)).response
    except Exception as error:
        if must_raise or not is_busy(error):
            raise
        return -1


async def _test(
    cls: type["Completion"],
    data: Iterable[Json],
    eval_func: EvalFunc | None,
    use_cache: bool | None,
    agg_method: AggMethod,
    with_details: bool,
    concurrency: int,
    config: Json,
) -> Any:
    items, how = evaluation.checked_items(data, concurrency), evaluation.aggregator(agg_method)
    if (eval_func := eval_func or Completion._last_eval_func) is None:
        raise ConfigError("test needs an eval_func, unless tune has run before it.")
    cache = _take_cache(config, use_cache)
    asker = cls.asker(evaluation.formatting(config, items), cache)
    scored = await evaluation.evaluate(asker, items, eval_func, concurrency)
    result = evaluation.summary(scored, how)
    if not with_details:
        return result
    return result, [item.metrics for item in scored], [texts(item.answer.response, True) for item in scored]


def _trial_runner(
    data: Iterable[Json],
    eval_func: EvalFunc,
    metric: str,
    mode: str,
    budgets: tuple[float | None, float | None],
    concurrency: int,
    prune: bool,
) -> TrialRunner:
    each, whole = (math.inf if cap is None else cap for cap in budgets)
    items = evaluation.checked_items(data, concurrency)
    return TrialRunner(items, eval_func, metric, mode, each, whole, concurrency, prune)


async def _tune(
    cls: type["Completion"],
    runner: TrialRunner,
    log_file_name: str | Path | None,
    num_samples: int,
    logging_level: int,
    use_cache: bool,
    search_seed: int,
    config: Json,
) -> tuple[Json, Analysis]:
    cache = _take_cache(config, use_cache)
    log = Path(log_file_name) if log_file_name else None
    search = Search(runner, lambda config: cls.asker(config, cache), log, is_quiet=logging_level > logging.WARNING)
    analysis = await search.run(config, num_samples, search_seed)
    Completion._last_eval_func = runner.eval_func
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


class Completion:
    """A prompt goes as one user message, except to OpenAI's few models that have no chat."""

    retry_wait_time: ClassVar[float] = 10
    max_retry_period: ClassVar[float] = 120
    request_timeout: ClassVar[float | None] = None

    _always_chat = False
    _cache: ClassVar[DiskCache | None] = None
    _last_eval_func: ClassVar[Any] = None

    @classmethod
    def create(
        cls,
        /,
        context: Json | None = None,
        use_cache: bool | None = None,
        config_list: list[Json] | None = None,
        filter_func: Any = None,
        raise_on_ratelimit_or_timeout: bool = True,
        allow_format_str_template: bool = False,
        **config: Any,
    ) -> Any:
        """Complete a `prompt` or `messages`.

        Args:
            context: The values that fill the templates.
            use_cache: Turn the cache on or off for this call.
            config_list: Entries to try in order.
            filter_func: Says whether a response will do. If not, the next entry is tried.
            raise_on_ratelimit_or_timeout: With False, a rate limit or a time-out gives -1.
            allow_format_str_template: Fill `{name}` in text from the context.
            **config: The model and its settings.
        """
        config.update(config_list=config_list, filter_func=filter_func)
        config["allow_format_str_template"] = allow_format_str_template
        return _bridge.run(_create(cls, context, use_cache, raise_on_ratelimit_or_timeout, config))

    @classmethod
    async def a_create(
        cls,
        /,
        context: Json | None = None,
        use_cache: bool | None = None,
        config_list: list[Json] | None = None,
        filter_func: Any = None,
        raise_on_ratelimit_or_timeout: bool = True,
        allow_format_str_template: bool = False,
        **config: Any,
    ) -> Any:
        """The async form of `create`."""
        config.update(config_list=config_list, filter_func=filter_func)
        config["allow_format_str_template"] = allow_format_str_template
        return await _bridge.a_run(_create(cls, context, use_cache, raise_on_ratelimit_or_timeout, config))

    @classmethod
    def test(
        cls,
        /,
        data: Iterable[Json],
        eval_func: EvalFunc | None = None,
        use_cache: bool | None = None,
        agg_method: AggMethod = "avg",
        return_responses_and_per_instance_result: bool = False,
        logging_level: int = logging.WARNING,
        *,
        concurrency: int = _CONCURRENCY,
        **config: Any,
    ) -> Any:
        """Score one config on every item.

        Args:
            data: The items, as dicts that fill the templates.
            eval_func: Takes the answers and an item's fields, and gives metrics. By default, that of the last `tune`.
            use_cache: Turn the cache on or off for this call.
            agg_method: How a metric is summed up: "avg", "median", a function, or a function for each metric.
            return_responses_and_per_instance_result: Also return each item's metrics and answers.
            logging_level: Accepted for classic programs; nothing is logged.
            concurrency: How many items are asked at once.
            **config: The model, the prompt and their settings.
        """
        with_details = return_responses_and_per_instance_result
        return _bridge.run(_test(cls, data, eval_func, use_cache, agg_method, with_details, concurrency, config))

    @classmethod
    async def a_test(
        cls,
        /,
        data: Iterable[Json],
        eval_func: EvalFunc | None = None,
        use_cache: bool | None = None,
        agg_method: AggMethod = "avg",
        return_responses_and_per_instance_result: bool = False,
        logging_level: int = logging.WARNING,
        *,
        concurrency: int = _CONCURRENCY,
        **config: Any,
    ) -> Any:
        """The async form of `test`."""
        with_details = return_responses_and_per_instance_result
        return await _bridge.a_run(
            _test(cls, data, eval_func, use_cache, agg_method, with_details, concurrency, config)
        )

    @classmethod
    def tune(
        cls,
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
        """Search for the settings with the best mean `metric`.

        Args:
            data: The items, as dicts that fill the templates.
            metric: The key of `eval_func`'s result to optimise.
            mode: "max" or "min".
            eval_func: Takes the answers and an item's fields, and gives metrics.
            log_file_name: A file to which each trial is written.
            inference_budget: Dollars for one item, on average.
            optimization_budget: Dollars for the whole search.
            num_samples: The most trials. With -1, the budget alone ends the search.
            logging_level: Above `WARNING`, no progress is shown.
            use_cache: Cache the answers, so that the same call resumes.
            concurrency: How many items are asked at once.
            prune: Drop a trial early once it is clearly too costly or outscored.
            search_seed: Seeds the searcher.
            **config: Settings. A constant pins one, and a `flaml.tune` domain varies it.
        """
        budgets = (inference_budget, optimization_budget)
        runner = _trial_runner(data, eval_func, metric, mode, budgets, concurrency, prune)
        return _bridge.run(
            _tune(cls, runner, log_file_name, num_samples, logging_level, use_cache, search_seed, config)
        )

    @classmethod
    async def a_tune(
        cls,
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
        """The async form of `tune`."""
        budgets = (inference_budget, optimization_budget)
        runner = _trial_runner(data, eval_func, metric, mode, budgets, concurrency, prune)
        return await _bridge.a_run(
            _tune(cls, runner, log_file_name, num_samples, logging_level, use_cache, search_seed, config)
        )

    @staticmethod
    def extract_text(response: Any) -> list[str]:
        """The text of each choice in a response."""
        return texts(response)

    @staticmethod
    def extract_text_or_function_call(response: Any) -> list[Any]:
        """For each choice its text, or its message if that has calls."""
        return texts(response, with_calls=True)

    @staticmethod
    def cost(response: Json) -> float:
        """What a response cost, in dollars."""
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
        """Raises, and says what has replaced this log."""
        raise ConfigError(
            "Completion keeps no log. Use runtime_logging.start() to store every call, "
            'tertulia.events.subscribe to hear them, or response["cost"] for the cost of one.'
        )

    stop_logging = print_usage_summary = start_logging

    @classmethod
    def asker(cls, config: Json, cache: AbstractCache | None) -> Asker:
        """For the core: what sends one config's requests."""
        shared = {"retry_wait_time": cls.retry_wait_time, "max_retry_period": cls.max_retry_period}
        shared |= {"request_timeout": cls.request_timeout} if cls.request_timeout else {}
        return Asker(shared | config | {"cache": cache}, cls._always_chat)


class ChatCompletion(Completion):
    """A prompt always goes as one user message."""

    _always_chat = True
