import ast
import json
from pathlib import Path

import pytest
import typer
from autogen.agentchat.contrib.agent_builder import AgentBuilder
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import said
from typer.testing import CliRunner

from autogen import GroupChat, GroupChatManager
from tertulia.cli.new import new
from tertulia.errors import ConfigError, ModelError
from tertulia.teams.loading import load_factory
from tertulia.testing import Call


def design(*names, coding=False, text="You help."):
    agents = [{"name": name, "description": f"Knows {name}.", "system_message": text} for name in names]
    return json.dumps({"agents": agents, "coding": coding})


@pytest.fixture
def builder(server):
    entries = [server.model("big", tags=["design"]), server.model("small", then="Done.")]
    Path("OAI_CONFIG_LIST").write_text(json.dumps(entries))
    return AgentBuilder(builder_model_tags=["design"], agent_model="small", max_agents=3)


def test_a_team_is_built_saved_without_keys_and_loaded(server, builder):
    server.model(
        "big", "No JSON.", f"```json\n{design('Data Analyst', 'data analyst', 'user', 'extra', coding=True)}\n```"
    )
    agents, config = builder.build("Count.", {"temperature": 0, "api_key": "sk-canary-shared-01"})
    names = ["Data_Analyst", "data_analyst_2", "user_2", "Computer_terminal"]
    assert ([agent.name for agent in agents], config["coding"], len(server.requests)) == (names, True, 2)
    path = builder.save()
    assert "canary" not in Path(path).read_text()
    Path(path).write_bytes(b"\xef\xbb\xbf" + Path(path).read_bytes())
    loaded, _ = AgentBuilder().load(path)
    assert [(a.name, a.system_message) for a in loaded] == [(a.name, a.system_message) for a in agents]
    manager = GroupChatManager(GroupChat(loaded, max_round=2, speaker_selection_method="round_robin"))
    assert said(loaded[0].initiate_chat(manager, message="Go.")) == ["Go.", "Done."]
    assert (server.requests[-1]["model"], server.requests[-1]["temperature"]) == ("small", 0)


def test_a_saved_entry_keeps_its_host(server):
    url = server.url.replace("//", "//ana:canary-password-01@")
    builder = AgentBuilder()
    builder.load(config_json=json.dumps({
        "default_llm_config": {"config_list": [server.model("m", base_url=url)]},
        "agent_configs": [{"name": "a", "system_message": "Help."}],
    }))  # fmt: skip
    saved = json.loads(Path(builder.save("team.json")).read_text())
    assert saved["default_llm_config"] == {"config_list": [{"model": "m", "base_url": server.url}]}


def test_a_library_and_functions(server, builder):
    library = json.dumps([{"name": "Cook", "profile": "Cooks."}, {"name": "Poet", "description": "Rhymes."}])
    server.model("big", '{"agents": ["Pilot"]}', '{"agents": ["Poet"], "coding": false}', design("a"))
    assert [agent.description for agent in builder.build_from_library("A poem.", library, {})[0]] == ["Rhymes."]
    tools = [{"name": "now", "description": "The time.", "function": lambda: "noon"}]
    expert, runner = builder.build("Tell the time.", {}, tools)[0]
    server.model("small", Call("now"))
    assert said(runner.initiate_chat(expert, message="q", max_turns=2))[2] == "noon" and not runner.runs_code


def test_failures_name_their_cause(server, builder):
    server.model("big", then='{"agents": [{"name": "a"}]}')
    with pytest.raises(ModelError, match="lacks 'description'"):
        builder.build("Count.", {})
    with pytest.raises(ConfigError, match="no team to save"):
        builder.save()
    with pytest.raises(ConfigError, match="Its models are big, small"):
        AgentBuilder(builder_model="other").build("Count.", {})


def run_new(*arguments):
    app = typer.Typer()
    app.command()(new)
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).output


@pytest.mark.parametrize("names", [["Writer"], ["class", "3D artist", "team"]])
def test_new_writes_a_team_that_runs(server, names):
    Path("OAI_CONFIG_LIST").write_text(json.dumps([server.model("m", design(*names), "Here it is.\nNEXT: user")]))
    assert "tertulia chat --team team.py:team" in run_new("Write a poem.")
    assert load_factory("team.py:team")().ask("Go.").text.startswith("Here it is.")
    with pytest.raises(ConfigError, match="--force"):
        run_new("Another.")


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("a '\"\\\n\r\t{}#\x00\x1b\u202e\u2028é", min_size=1, max_size=150).map(lambda text: f"<{text}>"))
def test_whatever_the_model_or_the_user_wrote_stays_text(server, text):
    Path("OAI_CONFIG_LIST").write_text(json.dumps([server.model("m", design(text, text=text))]))
    assert "\x1b" not in run_new(text, "--force")
    tree = ast.parse(Path("team.py").read_text(encoding="utf-8"))
    assert [type(node) for node in tree.body[-1].body] == [ast.Assign, ast.Assign, ast.Return]
    assert tree.body[-1].body[0].value.keywords[1].value.value == text
