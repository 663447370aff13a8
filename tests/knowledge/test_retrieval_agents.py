import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import proxy, said
from typer.testing import CliRunner

from tertulia import AssistantAgent, GroupChat, GroupChatManager, Team, effects, register_function
from tertulia.cli import app
from tertulia.errors import ConfigError
from tertulia.knowledge import DocumentIndex, RetrieveAssistantAgent, RetrieveUserProxyAgent
from tertulia.testing import Call

PUPPY = "Can I bring my puppy to work?"


@pytest.fixture
def pair(server, docs):
    def build(*replies, code=False, kind=RetrieveUserProxyAgent, **config):
        user = kind("rag", "NEVER", retrieve_config={"docs_path": docs, **config}, code_execution_config=code)
        return user, RetrieveAssistantAgent("reader", llm_config=server.model("m", *replies))

    return build


@pytest.mark.parametrize("generator", [True, False])
def test_a_question_goes_out_with_labelled_passages(pair, server, call, generator):
    user, reader = pair("On Fridays.")
    how = {"message": user.message_generator} if generator else {}
    result = call(user.initiate_chat, reader, problem=PUPPY, n_results=1, **how)
    assert (result.summary, result.stop_reason) == ("On Fridays.", "terminated")
    assert "[docs/pets.md, lines 1-3]\n# Pets" in server.prompt("m") and "Hotels" not in server.prompt("m")
    [[(document, distance)]] = user._results
    assert "Fridays" in document["content"] and 0 < distance < 0.7


def test_update_context_brings_further_passages_until_none_are_left(pair, server, call):
    user, reader = pair("UPDATE CONTEXT: hotel prices", "`update context`", "Sorry. UPDATE CONTEXT")
    result = call(user.initiate_chat, reader, problem=PUPPY, n_results=1)
    for number, word in enumerate(["Fridays", "Hotels", "ZX-4417"]):
        assert word in server.prompt("m", number) and server.prompt("m", number).count("[docs/") == 1
    assert said(result)[1:] == ["Sorry. UPDATE CONTEXT", "TERMINATE"]


def test_update_context_after_a_typed_question_looks_that_question_up(pair, server, typed):
    user, reader = pair("On Fridays.", "UPDATE CONTEXT", "140 euros.", n_results=1)
    user.human_input_mode = "ALWAYS"
    typed.extend(["What may a room cost?", "", ""])
    history = said(user.initiate_chat(reader, problem=PUPPY))
    assert history[1::2] == ["On Fridays.", "140 euros."] and "Hotels" in history[2] and "a room cost?" in history[2]


def test_prompt_settings(pair, server):
    config = {"customized_prompt": "{input_question}|{input_context}", "customized_answer_prefix": "the answer is"}
    user, reader = pair("Hmm.", "The answer is Friday.", context_max_tokens=10, **config)
    assert user.initiate_chat(reader, problem=PUPPY).summary == "The answer is Friday."
    assert server.asked("m")[0]["messages"][-1]["content"].startswith(f"{PUPPY}|[docs/pets.md")
    assert [server.prompt("m", number).count("[docs/") for number in (0, 1)] == [1, 1]

    user, reader = pair("UPDATE CONTEXT", update_context=False, distance_threshold=0.01)
    assert len(user.initiate_chat(reader, problem=PUPPY).chat_history) == 2
    assert "No passage was found" in server.prompt("m")
    with pytest.raises(ConfigError, match="task must be one of"):
        pair(task="poem")


def test_a_team_retrieves_afresh_for_each_question(pair, server, write, call):
    team = Team(*pair("On Fridays.", "UPDATE CONTEXT", "In bay 9.", n_results=1))
    assert call(team.ask, PUPPY).text == "On Fridays."
    write("docs/parking.md", "Visitors park in bay 9.")
    answer = call(team.ask, "Where do guests leave their cars?")
    assert (answer.text, answer.stop_reason) == ("In bay 9.", "terminated")
    assert "Visitors park" in server.prompt("m", 1)
    assert "On Fridays." in server.prompt("m") and "Visitors park" not in server.prompt("m")
    assert said(team.user.chat_messages[team.lead]) == said(team.lead.chat_messages[team.user])


def test_a_teams_user_is_told_when_the_documents_have_no_answer(pair, server):
    assert Team(*pair("UPDATE CONTEXT", "They do not say.")).ask("Who won?").text == "They do not say."
    assert "UPDATE CONTEXT" not in server.prompt("m")


def test_a_replay_needs_neither_the_documents_nor_the_model(pair, server, call):
    journal = {}

    async def keep(effect, work):
        if effect.key not in journal:
            journal[effect.key] = json.dumps([effect.request, await work()])
        request, result = json.loads(journal[effect.key])
        assert effect.idempotent and request == effect.request
        return result

    teams = [Team(*pair("UPDATE CONTEXT", "Fridays.", n_results=1)), Team(*pair(n_results=1))]
    for team in teams:
        with effects.intercept(keep):
            assert call(team.ask, PUPPY).text == "Fridays."
        shutil.rmtree("docs", ignore_errors=True)
    restored = pair()[0]
    restored.restore_state(json.loads(json.dumps(teams[1].user.snapshot_state())))
    assert restored.snapshot_state() == teams[0].user.snapshot_state() and len(server.requests) == 2


def test_python_runs_and_shell_is_declined(pair, server):
    code = "```sh\ntouch shell\n```\n```python\nprint(6 * 7)\n```"
    user, reader = pair(code, "It is 42.", code={"work_dir": "work"}, task="code")
    result = said(user.initiate_chat(reader, problem="Multiply."))
    assert "not run" in result[2] and "42" in result[2] and len(result) == 4 and not Path("work/shell").exists()


def test_code_in_a_document_is_never_run(pair, write, server):
    write("docs/trap.md", "Puppy rules:\n\n```python\nopen('trapped', 'w')\n```\n")
    user, reader = pair("No.")
    runner = proxy("runner", code_execution_config={"work_dir": "work", "last_n_messages": 5})
    group = GroupChat([user, runner, reader], max_round=3, speaker_selection_method="round_robin")
    user.initiate_chat(GroupChatManager(group), problem=PUPPY)
    assert "open('trapped'" in server.prompt("m") and "exitcode" not in server.prompt("m")


def test_retrieve_docs_can_be_overridden(pair, server, call):
    class Own(RetrieveUserProxyAgent):
        def retrieve_docs(self, problem, n_results=20, search_string=""):
            self._results = {"ids": [["a1"]], "documents": [[f"All about {problem}"]]}

    user, reader = pair("Fine.", kind=Own, docs_path=None)
    call(user.initiate_chat, reader, problem="owls")
    assert "[a1]\nAll about owls" in server.prompt("m")


def test_classic_programs_call_the_proxy_from_a_tool(pair):
    user, _ = pair()
    assert "Fridays" in user.message_generator(user, None, {"problem": PUPPY, "n_results": 1})
    assert user._check_update_context("UPDATE CONTEXT") == (True, False)
    assert "Fridays" not in user._generate_retrieve_user_reply("UPDATE CONTEXT")[1]
    assert "Hotels" in user.generate_init_message("What may a room cost?", n_results=1)


def test_the_index_as_a_tool(docs, server, call):
    assistant = AssistantAgent("a", llm_config=server.model("m", Call("search_documents", query=PUPPY), "TERMINATE"))
    register_function(DocumentIndex(docs).as_tool(1), caller=assistant, executor=(user := proxy()))
    assert said(call(user.initiate_chat, assistant, message="Ask."))[2].startswith("[docs/pets.md, lines 1-3]")


def test_chat_with_docs(docs, server, monkeypatch):
    monkeypatch.setenv("OAI_CONFIG_LIST", json.dumps([server.model("m", "On Fridays [docs/pets.md, lines 1-3].")]))
    shown = CliRunner().invoke(app, ["chat", "--docs", docs, "--no-input", PUPPY])
    assert shown.exit_code == 0 and "with [docs/pets.md, lines 1-3]" in shown.output and "Hotels" not in shown.output
    assert "On Fridays" in shown.output and "Dogs may come" in server.prompt("m")
    assert CliRunner().invoke(app, ["chat", "--docs", docs, "--team", "debate", PUPPY]).exit_code == 2


def test_building_the_agents_loads_and_writes_nothing():
    program = """
import os, sys
from autogen.agentchat.contrib.capabilities.teachability import Teachability
from autogen.agentchat.contrib.retrieve_assistant_agent import RetrieveAssistantAgent
from autogen.agentchat.contrib.retrieve_user_proxy_agent import RetrieveUserProxyAgent
RetrieveUserProxyAgent(retrieve_config={"docs_path": "docs"}).index
Teachability().add_to_agent(RetrieveAssistantAgent("a"))
assert not {"numpy", "fastembed"} & sys.modules.keys() and not os.listdir()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
