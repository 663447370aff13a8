"""`AgentBuilder`: a model designs a team for a task, which can be saved and loaded."""

import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tertulia import _bridge, secrets
from tertulia.agents.presets import AssistantAgent, UserProxyAgent
from tertulia.classic.team_design import CLOSING, WITH_CODE, Design, Expert, design_team, pick_team
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.defaults import model_config
from tertulia.models.loaders import config_list_from_json, filter_config

__all__ = ["AgentBuilder"]

Names = str | Sequence[str] | None
_DEFAULT_LIST = "OAI_CONFIG_LIST"
_CODE_SETTINGS = {"last_n_messages": 1, "work_dir": "groupchat", "timeout": 10}


class AgentBuilder:
    """Has a model design the agents for a task. Put them in a `GroupChat`.

    Args:
        config_file_or_env: The config list that the models come from. If the usual one is absent, they come from
            `default_llm_config`, or else are the default model.
        config_file_location: The folder of that file.
        builder_model: The models that may design the team, by name. By default, all in the list.
        agent_model: The models that the agents may use.
        builder_model_tags: The same choice of the designer's models, by tag.
        agent_model_tags: The same choice of the agents' models, by tag.
        max_agents: The most agents in a team, beside the one that runs code.
    """

    def __init__(
        self,
        config_file_or_env: str = _DEFAULT_LIST,
        config_file_location: str = "",
        builder_model: Names = (),
        agent_model: Names = (),
        builder_model_tags: Names = (),
        agent_model_tags: Names = (),
        max_agents: int = 5,
    ) -> None:
        try:
            self._entries = config_list_from_json(config_file_or_env, config_file_location)
        except FileNotFoundError:
            if config_file_or_env != _DEFAULT_LIST or config_file_location or os.environ.get(_DEFAULT_LIST):
                raise
            self._entries = []
        self.builder_model, self.builder_model_tags = _listed(builder_model), _listed(builder_model_tags)
        self.agent_model, self.agent_model_tags = _listed(agent_model), _listed(agent_model_tags)
        self.max_agents = max_agents
        self.cached_configs: Json = {}

    def set_builder_model(self, model: Names) -> None:
        """Design later teams with this model."""
        self.builder_model = _listed(model)

    def set_agent_model(self, model: Names) -> None:
        """Give the agents of later teams this model."""
        self.agent_model = _listed(model)

    def build(
        self,
        building_task: str,
        default_llm_config: Json,
        list_of_functions: Sequence[Json] | None = None,
        coding: bool | None = None,
        code_execution_config: Json | None = None,
        user_proxy: Any = None,
        max_agents: int | None = None,
        **kwargs: Any,
    ) -> tuple[list[Any], Json]:
        """Design a team, in one model call, and make its agents.

        Args:
            building_task: What the team is for.
            default_llm_config: Settings for every agent's model, such as `temperature`.
            list_of_functions: Tools for all the agents, each as `{"function", "name", "description"}`.
            coding: Whether to add an agent that runs code. By default the model decides.
            code_execution_config: That agent's settings.
            user_proxy: An agent of your own, to run the code and the tools in its place.
            max_agents: The most agents, instead of the builder's setting.
            **kwargs: Classic's other options. They have no effect.

        Returns:
            The agents, with the one that runs code last, and the config that `save` writes.
        """
        most = self.max_agents if max_agents is None else max_agents
        design = _bridge.run(design_team(self._designer(default_llm_config), building_task, most))
        config = self._config(design, building_task, default_llm_config, coding, code_execution_config)
        return self._make(config, user_proxy, list_of_functions or ())

    def build_from_library(
        self,
        building_task: str,
        library_path_or_json: str | os.PathLike[str],
        default_llm_config: Json,
        top_k: int = 3,
        coding: bool | None = None,
        code_execution_config: Json | None = None,
        user_proxy: Any = None,
        **kwargs: Any,
    ) -> tuple[list[Any], Json]:
        """As `build`, but the model picks from listed experts.

        Args:
            library_path_or_json: A JSON list, or its file. Each expert has a `name`, a `description` (or `profile`)
                and, optionally, a `system_message`.
            top_k: The most experts to pick.
        """
        library = [_expert(entry) for entry in _read_json(library_path_or_json, list)]
        if not library:
            raise ConfigError("The library lists no expert.")
        designer = self._designer(default_llm_config)
        design = _bridge.run(pick_team(designer, building_task, library, min(top_k, self.max_agents)))
        config = self._config(design, building_task, default_llm_config, coding, code_execution_config)
        return self._make(config, user_proxy, ())

    def save(self, filepath: str | os.PathLike[str] | None = None) -> str:
        """Write the last team as JSON, without credentials, to `filepath` or a file of our naming. Gives the path."""
        if not self.cached_configs:
            raise ConfigError("There is no team to save. Call build or load first.")
        path = Path(filepath or f"save_config_{zlib.crc32(self.cached_configs['building_task'].encode()):08x}.json")
        try:
            text = json.dumps(_savable(secrets.masked(self.cached_configs)), indent=2, ensure_ascii=False)
        except TypeError as error:
            raise ConfigError(
                f"Only settings that are JSON can be saved, not an executor or a client: {error}."
            ) from None
        path.write_text(f"{text}\n", encoding="utf-8")
        return str(path)

    def load(
        self, filepath: str | os.PathLike[str] | None = None, config_json: str | None = None, **kwargs: Any
    ) -> tuple[list[Any], Json]:
        """Make the agents of a saved team, with no model call. It returns what `build` does.

        Args:
            filepath: What `save` wrote.
            config_json: The same, as text.
            **kwargs: `code_execution_config` replaces the saved one. `user_proxy` and `list_of_functions` are as for
                `build`, since neither is saved.
        """
        source = filepath or config_json
        if source is None:
            raise ConfigError("load needs a filepath or a config_json.")
        config = {"building_task": "", "coding": False, "default_llm_config": {}, "code_execution_config": None}
        config |= _read_json(source, dict)
        if not config.get("agent_configs"):
            raise ConfigError('This is not a saved team: it has no "agent_configs".')
        if "code_execution_config" in kwargs:
            config["code_execution_config"] = kwargs["code_execution_config"]
        return self._make(config, kwargs.get("user_proxy"), kwargs.get("list_of_functions") or ())

    def clear_all_agents(self, recycle_endpoint: bool = True) -> None:
        """Forget the last team. `recycle_endpoint` has no effect."""
        self.cached_configs = {}

    def _designer(self, settings: Json) -> AssistantAgent:
        models = self._llm_config(settings, self.builder_model, self.builder_model_tags)
        return AssistantAgent("builder", llm_config=models)

    def _llm_config(self, settings: Json, models: Names, tags: Names) -> Json:
        entries = self._entries or settings.get("config_list")
        wanted = {key: names for key, names in (("model", _listed(models)), ("tags", _listed(tags))) if names}
        if not entries:
            named = {"model": wanted["model"][0]} if "model" in wanted else {}
            return {**settings, **named} if named or "model" in settings else {**model_config(), **settings}
        if chosen := filter_config(list(entries), wanted):
            return {**settings, "config_list": chosen}
        present = ", ".join(str(entry.get("model")) for entry in entries)
        raise ConfigError(f"No entry of the config list matches {wanted}. Its models are {present}.")

    def _config(self, design: Design, task: str, settings: Json, coding: bool | None, code: Json | None) -> Json:
        models = {"model": self.agent_model, "tags": self.agent_model_tags}
        return {
            "building_task": task,
            "coding": design.coding if coding is None else coding,
            "default_llm_config": secrets.masked(dict(settings)),
            "code_execution_config": code or dict(_CODE_SETTINGS),
            "agent_configs": [vars(expert) | models for expert in design.experts],
        }

    def _make(self, config: Json, proxy: Any, functions: Sequence[Json]) -> tuple[list[Any], Json]:
        experts = [self._agent(entry, config) for entry in config["agent_configs"]]
        if proxy is None and (config["coding"] or functions):
            code: Any = (config["code_execution_config"] or dict(_CODE_SETTINGS)) if config["coding"] else False
            proxy = UserProxyAgent("Computer_terminal", human_input_mode="NEVER", code_execution_config=code)
        for tool in functions:
            for expert in experts:
                labels: Json = {"name": tool.get("name"), "description": tool.get("description")}
                offered = expert.register_for_llm(**labels)(tool["function"])
            proxy.register_for_execution(tool.get("name"))(offered)
        self.cached_configs = config
        return [*experts, *([proxy] if proxy else [])], dict(config)

    def _agent(self, entry: Json, config: Json) -> AssistantAgent:
        expert = _expert(entry)
        parts = [expert.system_message, WITH_CODE if config["coding"] else "", CLOSING]
        models = self._llm_config(config["default_llm_config"], entry.get("model"), entry.get("tags"))
        return AssistantAgent(expert.name, "\n".join(filter(None, parts)), models, description=expert.description)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _expert(entry: Any) -> Expert:
    about = isinstance(entry, dict) and (
        entry.get("description") or entry.get("profile") or entry.get("system_message")
    )
    if not about or not entry.get("name"):
        raise ConfigError(f'Each agent needs a "name" and a "description", which {entry!r} lacks.')
    return Expert(entry["name"], about, entry.get("system_message") or f"You are {entry['name']}. {about}")


def _read_json(source: str | os.PathLike[str], kind: type) -> Any:
    is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith(("[", "{"))
    label = "The text" if is_text else str(source)
    try:
        loaded = json.loads(str(source).lstrip("\ufeff") if is_text else Path(source).read_bytes())
    except ValueError as error:
        raise ConfigError(f"{label} is not valid JSON: {error}.") from None
    if not isinstance(loaded, kind):
        raise ConfigError(f"{label} must hold a JSON {'list' if kind is list else 'object'}.")
    return loaded


def _savable(value: Any) -> Any:
    """`masked` settings without their credentials. A URL keeps its host, so that no request goes somewhere new."""
    if isinstance(value, dict):
        kept = {key: _savable(item) for key, item in value.items()}
        return {key: item for key, item in kept.items() if not isinstance(item, secrets.Secret)}
    if isinstance(value, list | tuple):
        return [item for item in map(_savable, value) if not isinstance(item, secrets.Secret)]
    if isinstance(value, secrets.Secret) and value.startswith(("http://", "https://")):
        return secrets.public_url(value[:])
    return value
