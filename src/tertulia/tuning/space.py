"""The settings that may vary, and FLAML's BlendSearch over them."""

import copy
import logging
import math
import warnings
from collections.abc import Iterator
from itertools import count
from typing import Any

from tertulia import secrets
from tertulia.errors import ConfigError, require
from tertulia.messages import Json
from tertulia.models.defaults import default_model
from tertulia.models.settings import modernised
from tertulia.models.wrapper import OpenAIWrapper
from tertulia.tuning.asking import TunedModel, serving

_EITHER = "temperature_or_top_p"
_START_AT = {"n": 0, "temperature": 0.25}  # quantiles of a range; the others start at the median
_PATIENCE = 200  # suggestions in a row that bring nothing new, before the space counts as used up


def _flaml() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "flaml.automl is not available")
        flaml = require("flaml", "tune")
    require("optuna", "tune")
    for name in ("flaml.tune", "optuna"):  # both announce every step
        logging.getLogger(name).setLevel(logging.ERROR)
    return flaml


class Space:
    """`fixed` settings, `options` to pick from, and FLAML's `domains`. A point has an index for each option."""

    def __init__(self, config: Json) -> None:
        self._flaml = _flaml()
        config = _defaults(config, self._flaml.tune) | config
        config["model"] = _models(config, config.pop("config_list", None))
        self.fixed: Json = {}
        self.options: dict[str, list[Any]] = {}
        self.domains: Json = {}
        for key, value in config.items():
            if (options := _options(key, value)) is None:
                (self.domains if hasattr(value, "sample") else self.fixed)[key] = value
            elif not options:
                raise ConfigError(f"{key} has no alternatives. Give at least one.")
            elif len(options) == 1:
                self.fixed[key] = options[0]
            else:
                self.options[key] = options

    @property
    def is_finite(self) -> bool:
        return all(key != _EITHER and hasattr(domain, "categories") for key, domain in self.domains.items())

    def varied(self, point: Json) -> Json:
        """The settings that a point stands for, without the fixed ones."""
        chosen = {key: self.options[key][value] if key in self.options else value for key, value in point.items()}
        return _flat(chosen)

    def config(self, point: Json) -> Json:
        return {key: value for key, value in (_flat(self.fixed) | self.varied(point)).items() if value is not None}

    def starts(self) -> list[Json]:
        """Enough points to try every option once, each with moderate numbers."""
        numbers = {key: _moderate(key, domain) for key, domain in self.domains.items()}
        turns = range(max(map(len, self.options.values()), default=1))
        return [numbers | {key: turn % len(options) for key, options in self.options.items()} for turn in turns]


class Searcher:
    """Suggests points, and learns from each one's loss. The same losses always give the same points."""

    def __init__(self, space: Space, seed: int) -> None:
        choice = space._flaml.tune.choice
        indexes = {key: choice(list(range(len(options))), order=False) for key, options in space.options.items()}
        domains = indexes | copy.deepcopy(space.domains)  # FLAML writes on them
        self._queue = space.starts()  # FLAML takes from this very list before it suggests points of its own
        self._search = domains and space._flaml.BlendSearch(
            "loss", "min", domains, points_to_evaluate=self._queue, cost_attr="effort", seed=seed
        )
        self._id, self._n = "", space.domains.get("n")

    def __iter__(self) -> Iterator[Json]:
        if not self._search:
            yield {}
            return
        misses = 0
        for self._id in map(str, count()):
            point = self._search.suggest(self._id)
            if point is not None:
                misses = 0
                yield point
            elif (misses := misses + 1) > _PATIENCE:
                return

    def tell(self, point: Json, loss: float, effort: float) -> None:
        if self._search:
            self._search.on_trial_complete(self._id, {"loss": loss, "effort": max(effort, 1), "config": point})

    def try_more_answers(self, point: Json, most: float) -> None:
        """Try this point next with up to `most` answers, if that is new. Local search would get there slowly."""
        if self._n is not None and not self._queue and point["n"] + 1 <= most < math.inf:
            allowed = getattr(self._n, "categories", None) or _spread(self._n)
            self._queue.append(point | {"n": max(n for n in [point["n"], *allowed] if n <= most)})


def _defaults(config: Json, tune: Any) -> Json:
    defaults = {"n": tune.lograndint(1, 101)}
    if "messages" not in config:
        defaults["prompt"] = "{prompt}"
    if "max_completion_tokens" not in config:
        defaults["max_tokens"] = tune.lograndint(50, 1001)
    if config.keys().isdisjoint(("temperature", "top_p")):
        defaults[_EITHER] = tune.choice([{"temperature": tune.uniform(0, 2)}, {"top_p": tune.uniform(0, 1)}])
    return defaults


def _models(config: Json, config_list: list[Json] | None) -> list[TunedModel]:
    """The models to try: those named, else those of the config list, else the default one."""
    names = _options("model", config.get("model"))
    names = [name for name in [config.get("model")] if name] if names is None else names
    if config_list is not None:
        OpenAIWrapper(config_list=config_list)  # it names what is wrong with a list
    elif isinstance(config.get("model"), TunedModel):
        config_list = config["model"].entries
    elif not names and config.keys().isdisjoint(("api_key", "api_type", "base_url", "api_base")):
        config_list = default_model().entries
    entries = [secrets.masked(modernised(entry)) for entry in config_list or [{}]]
    listed = list(dict.fromkeys(entry["model"] for entry in entries if entry.get("model")))
    models = [TunedModel(name) for name in names or listed]
    if not models:
        raise ConfigError('There is no model to tune. Add model="NAME", or a list of names.')
    for model in models:
        model.entries = serving(model, entries)
        if len(models) > 1 and (model.entries[0].get("model") or model) != model:
            raise ConfigError(f"config_list has no entry for {model}. It has {', '.join(listed)}.")
    return models


def _options(key: str, value: Any) -> list[Any] | None:
    """The alternatives that a setting lists, unless it is a constant or FLAML can order it."""
    if hasattr(value, "categories"):
        is_ordered = all(isinstance(option, int | float) for option in value.categories)
        return None if (is_ordered or key == _EITHER) and len(value.categories) > 1 else list(value.categories)
    if key not in ("model", "prompt", "messages", "stop") or not isinstance(value, list | tuple):
        return None
    is_one_conversation = key == "messages" and all(isinstance(message, dict) for message in value)
    is_one_set_of_stops = key == "stop" and all(isinstance(stop, str) for stop in value)
    return None if is_one_conversation or is_one_set_of_stops else list(value)


def _moderate(key: str, domain: Any) -> Any:
    if isinstance(domain, dict):
        return {name: _moderate(name, inner) for name, inner in domain.items()}
    if not hasattr(domain, "sample"):
        return domain
    if key == _EITHER:
        return _moderate(key, domain.categories[0])
    values = _spread(domain)
    return values[int(_START_AT.get(key, 0.5) * len(values))]


def _spread(domain: Any) -> list[Any]:
    return sorted(domain.sample(size=1000, random_state=0))


def _flat(settings: Json) -> Json:
    flat = {key: value for key, value in settings.items() if key != _EITHER} | (settings.get(_EITHER) or {})
    # FLAML gives some of its numbers as NumPy's, which are not JSON.
    return {key: value.item() if type(value).__module__ == "numpy" else value for key, value in flat.items()}
