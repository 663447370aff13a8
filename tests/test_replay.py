import asyncio
import json
import os
from pathlib import Path

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Refuse, proxy, said

from tertulia import AssistantAgent, Budget, ConversableAgent, GroupChat, GroupChatManager, OpenAIWrapper
from tertulia.testing import Call, Divergence, ScriptedModel, record, replay

FILE = Path("chat.json")
NO_MODEL = ScriptedModel(name="m").llm_config


def talk(call, llm_config, system="Help.\nBe brief.", turns=2, **settings):
    user = proxy(default_auto_reply="more", function_map=settings.pop("tools", None))
    return call(
        user.initiate_chat, AssistantAgent("a", system, llm_config), message="task", max_turns=turns, **settings
    )


def test_a_replay_touches_nothing(server, call, typed):
    touched = []

    def program(llm_config):
        user = proxy(
            human_input_mode="TERMINATE",
            code_execution_config={},
            function_map={"look": lambda at: (touched.append(at), f"saw {at}")[1]},
        )
        user.run_code = lambda code, **_: (touched.append("code"), (0, "3", None))[1]
        return call(user.initiate_chat, AssistantAgent("a", llm_config=llm_config), message="task")

    script = [[Call("look", at="x"), Call("look", at="y")], "```python\nprint(3)\n```", "TERMINATE", "TERMINATE"]
    typed += ["thanks", ""]
    with record(FILE):
        real = program(server.model("m", *script, price=1))
    with replay(FILE):
        again = program({"model": "m", "price": 1, "base_url": server.url})
    assert again == real
    assert (sorted(touched), len(server.requests), len(typed.prompts)) == (["code", "x", "y"], 4, 2)


def test_a_recording_replays_in_the_other_style():
    def agents(llm_config):
        return proxy(function_map={"look": lambda at: at}), AssistantAgent("a", llm_config=llm_config)

    user, agent = agents(ScriptedModel([Call("look", at="x"), Call("look", at="y")], "TERMINATE", name="m").llm_config)
    with record(FILE):
        real = user.initiate_chat(agent, message="task")
    user, agent = agents(NO_MODEL)
    with replay(FILE):
        assert asyncio.run(user.a_initiate_chat(agent, message="task")) == real


def test_random_speakers_repeat(call):
    def program():
        agents = [ConversableAgent(name, default_auto_reply=name) for name in "abc"]
        manager = GroupChatManager(GroupChat(agents, max_round=30, speaker_selection_method="random"))
        return said(call(agents[0].initiate_chat, manager, message="go", silent=True))

    with record(FILE):
        real = program()
    with replay(FILE):
        assert program() == real


def test_the_default_model_need_not_be_configured(server, call, monkeypatch):
    monkeypatch.setenv("OAI_CONFIG_LIST", json.dumps([server.model("m", "one", "two", temperature=0.5)]))
    with record(FILE):
        talk(call, None)
    monkeypatch.delenv("OAI_CONFIG_LIST")
    with replay(FILE):
        assert said(talk(call, None)) == ["task", "one", "more", "two"]
    assert "OAI_CONFIG_LIST" not in os.environ
    assert "canary" not in FILE.read_text()
    assert "127.0.0.1" not in FILE.read_text()


def test_no_key_is_recorded(server, call):
    config = server.model("m", Call("leak"), "ok", extra_body={"token": "canary-in-body-1"})
    with record(FILE):
        talk(call, config, tools={"leak": lambda: f"the key is {config['api_key']}"})
    assert "canary" not in FILE.read_text()
    with replay(FILE):
        assert said(talk(call, NO_MODEL))[2] == "the key is ***"


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"system": "Help.\nBe thorough."}, " system: Help.\n-system: Be brief.\n+system: Be thorough."),
        ({"llm_config": {**NO_MODEL, "temperature": 1}}, "+temperature: 1"),
        ({"turns": 3}, "effect 2 (a's model call) is not in the recording"),
        ({"turns": 1}, "1 of the effects unused, from effect 1 (a's model call)"),
    ],
)
def test_a_divergence_is_readable(call, change, shown):
    with record(FILE):
        talk(call, ScriptedModel("one", "two", name="m").llm_config)
    with pytest.raises(Divergence) as failure, replay(FILE):
        talk(call, **{"llm_config": NO_MODEL, **change})
    assert shown in str(failure.value)


def test_a_divergence_inside_a_tool_fails_the_test(call):
    def program(outer, inner, question, suffix=""):
        def consult():
            return AssistantAgent("expert", llm_config=inner).generate_reply([{"content": question}]) + suffix

        return said(talk(call, outer, tools={"consult": consult}))

    with record(FILE):
        real = program(*(ScriptedModel(*s, name="m").llm_config for s in ([Call("consult"), "ok"], ["hint"])), "why?")
    with replay(FILE):
        assert program(NO_MODEL, NO_MODEL, "never asked") == real
    with replay(FILE, run_tools=True):
        assert program(NO_MODEL, NO_MODEL, "why?") == real
    with pytest.raises(Divergence, match=r"(?s)effect 1\.0 .*\+user: how\?"), replay(FILE, run_tools=True):
        program(NO_MODEL, NO_MODEL, "how?")
    with pytest.raises(Divergence, match=r"\+result.content: hint!"), replay(FILE, run_tools=True):
        program(NO_MODEL, NO_MODEL, "why?", "!")


def test_a_swallowed_divergence_still_fails(call):
    with record(FILE):
        pass
    with pytest.raises(Divergence, match="not in the recording"), replay(FILE), pytest.raises(AssertionError):
        talk(call, NO_MODEL)


def test_failures_replay_with_their_types(server, call):
    def program():
        with pytest.raises(openai.AuthenticationError) as failure:
            talk(call, {"config_list": [server.model("first"), server.model("second")]})
        return said(failure.value.chat_result), failure.value.status_code

    server.model("first", then=Refuse(404))
    server.model("second", "one", Refuse(401))
    with record(FILE):
        assert program() == (["task", "one", "more"], 401)
    with replay(FILE):
        assert program() == (["task", "one", "more"], 401)
    assert len(server.requests) == 4


def test_a_budget_ends_the_replay_where_it_ended_the_chat(server, call):
    with record(FILE):
        real = talk(call, server.model("m", then="words"), turns=9, budget=Budget(tokens=200))
    with replay(FILE):
        again = talk(call, NO_MODEL, turns=9, budget=Budget(tokens=200))
    assert (said(again), again.stop_reason) == (said(real), "budget")


def test_chats_side_by_side(server):
    async def program(llm_config, tasks):
        chats = (
            proxy().a_initiate_chat(AssistantAgent("a", llm_config=llm_config), message=task, max_turns=2)
            for task in tasks
        )
        return [said(result) for result in await asyncio.gather(*chats)]

    with record(FILE):
        real = asyncio.run(program(server.model("m", then=lambda r: r["messages"][1]["content"].upper()), "xyz"))
    with replay(FILE):
        assert asyncio.run(program(NO_MODEL, "xyz")) == real
    with pytest.raises(Divergence, match=r"\+user user: q"), replay(FILE):
        asyncio.run(program(NO_MODEL, "xyq"))


@pytest.mark.parametrize("reply", ["step {}", "the same"])
def test_the_file_grows_in_step_with_the_chat(reply):
    def size(turns):
        model = ScriptedModel(*map(reply.format, range(turns)))
        with record(FILE):
            talk(lambda method, *a, **k: method(*a, **k), model.llm_config, turns=turns, silent=True)
        return FILE.stat().st_size

    assert size(100) < 10.5 * size(10)


@given(st.lists(st.lists(st.sampled_from(["a", "b", "1-1 of 0", "é\n\ud800"]), min_size=1, max_size=6), max_size=6))
def test_any_requests_come_back_as_they_were(requests):
    def program(llm_config):
        client = OpenAIWrapper(**llm_config)
        answers = [client.create(messages=[{"role": "user", "content": text} for text in r]) for r in requests]
        return [answer.choices[0].message.content for answer in answers]

    with record(FILE):
        real = program(ScriptedModel(*map("".join, requests), name="m").llm_config)
    with replay(FILE):
        assert program(NO_MODEL) == real


def test_files(call):
    with pytest.raises(ValueError, match="no recording at"), replay(FILE):
        pass
    with record(FILE):
        talk(call, ScriptedModel("one", "two", name="m").llm_config)
    good = FILE.read_text()
    with pytest.raises(AssertionError), record(FILE):
        talk(call, NO_MODEL)
    assert FILE.read_text() == good
    FILE.write_text(good, encoding="utf-8-sig", newline="\r\n")
    with replay(FILE):
        talk(call, NO_MODEL)
    for bad, why in [
        (good.replace('"version": 1', '"version": 2'), "version 2"),
        (good[:99], "line"),
        ("{}", "format"),
    ]:
        FILE.write_text(bad)
        with pytest.raises(ValueError, match=why), replay(FILE):
            pass


def test_a_failing_run_is_recorded_beside_a_good_one_and_fails_again(server, call):
    def fail(file, *replies):
        with pytest.raises(openai.BadRequestError) as failure, record(file):
            talk(call, server.model("m", *replies, Refuse(400)))
        return failure.value.__notes__[-1]

    fail(FILE), fail(FILE, "one")
    with pytest.raises(openai.BadRequestError), replay(FILE):
        talk(call, server.model("m"))
    with record(FILE):
        talk(call, server.model("m", "one", "two"))
    assert fail(FILE).endswith(f"{FILE.stem}.failed.json.") and '"two"' in FILE.read_text()


def test_a_recording_of_the_first_release_opens_and_old_prompts_are_named():
    old = Path(__file__).parent / "runtime/version_1/recording.json"
    first_prompt = json.loads(old.read_text())["effects"][0]["messages"][0]["content"]

    def ask(*system):
        return proxy().initiate_chat(AssistantAgent("a", *system, llm_config=NO_MODEL), message="task", max_turns=1)

    with pytest.raises(Divergence, match=r"default prompts have changed.*record it again"), replay(old):
        ask()
    with replay(old):
        assert ask(first_prompt).summary == "one"


@pytest.mark.parametrize(
    "edit", [{"request": None}, {"result": {}}, {"result": "x"}, {"agent": []}, {"error": 1}, {"default_model": 1}]
)
def test_a_recording_that_was_edited_wrongly_says_so(edit):
    def ask(llm_config):
        OpenAIWrapper(**llm_config).create(messages=[{"role": "user", "content": "q"}])

    with record(FILE):
        ask(ScriptedModel("x", name="m").llm_config)
    data = json.loads(FILE.read_text())
    (data if "default_model" in edit else data["effects"][0]).update(edit)
    FILE.write_text(json.dumps(data))
    with pytest.raises(ValueError, match="cannot be replayed"), replay(FILE):
        ask(NO_MODEL)
