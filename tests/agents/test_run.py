"""What programs for AG2 classic write."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref

import openai
import pytest
from support import Refuse, join_threads, proxy, said

from tertulia.testing import Call


def double(n: int) -> int:
    """Double a number."""
    return 2 * n


def test_functions_are_offered_but_not_run_by_their_agent(bot):
    agent = bot(functions=[double])
    assert agent.llm_config["tools"][0]["function"]["description"] == "Double a number."
    assert agent.function_map == {}


@pytest.mark.parametrize("own", [True, False])
def test_a_temporary_user_opens_the_chat_and_runs_the_tools(bot, capsys, own):
    agent = bot(Call("double", n="21"), "It is 42.", functions=[double] if own else None)
    response = agent.run(message="q", tools=None if own else [double])
    response.process()
    assert said(response.messages) == ["q", None, "42", "It is 42."]
    assert (response.summary, response.last_speaker, response.messages[0]["name"]) == ("It is 42.", "bot", "user")
    assert response.cost["usage_including_cached_inference"]["bot"]["total_tokens"] == 220
    assert ("tools" in agent.llm_config) == own
    assert "bot (to user):" in capsys.readouterr().out


def test_events(bot, call, capsys):
    async def read():
        response = await agent.a_run(message="q")
        return [event async for event in response.events], await response.summary

    agent = bot(Call("double", n=2), "Four.", functions=[double])
    if call.is_async:
        events, summary = asyncio.run(read())
    else:
        response = agent.run(message="q")
        events, summary = list(response.events), response.summary
    assert [event.type for event in events] == [
        *("text", "tool_call", "execute_function", "executed_function", "tool_response", "text"),
        *("termination", "run_completion"),
    ]
    assert (events[1].content.tool_calls[0].function.name, events[3].content.content) == ("double", "4")
    assert summary == events[-1].content.summary == "Four."
    assert capsys.readouterr().out == ""


def test_a_question_is_an_event(bot):
    response, answers = bot("one", "two").run(message="q", user_input=True), ["more", "exit"]
    for event in response.events:
        if event.type == "input_request":
            event.content.respond(answers.pop(0))
    assert said(response.messages) == ["q", "one", "more", "two"]


def test_with_a_recipient_and_with_history_kept(server, bot):
    agent = bot("one", "two", "three")
    assert said(proxy().run(agent, message="q", max_turns=1).messages) == ["q", "one"]
    agent.run(message="first").process()
    agent.run(message="second", clear_history=False).process()
    assert said(server.requests[-1]["messages"])[1:] == ["first", "two", "second"]


def test_leaving_the_events_early_frees_the_agents(bot):
    user, agent = proxy(human_input_mode="ALWAYS"), bot(then="x")
    for event in user.run(agent, message="q").events:
        if event.type == "input_request":
            break
    assert user.initiate_chat(agent, message="q", max_turns=1).summary == "x"


def test_a_run_starts_without_being_read(bot, call, capsys):
    async def run():
        response = await agent.a_run(message="q")
        assert await asyncio.to_thread(asked.wait, 20)
        await response.process()

    asked = threading.Event()
    agent = bot(lambda request: asked.set() or "Hello.")
    if call.is_async:
        asyncio.run(run())
    else:
        response = agent.run(message="q")
        assert asked.wait(20) and capsys.readouterr().out == ""
        response.process()
    assert [line for line in capsys.readouterr().out.split() if line in ("q", "Hello.")] == ["q", "Hello."]


def test_process_puts_questions_to_the_person(bot, typed):
    typed.extend(["more", "exit"])
    response = bot("one", "two").run(message="q", user_input=True)
    response.process()
    assert said(response.messages) == ["q", "one", "more", "two"]


def test_fields_are_empty_while_the_events_are_read_and_a_run_can_be_cancelled(bot):
    response = bot("one").run(message="q", user_input=True)
    while next(response.events).type != "input_request":
        assert (response.summary, response.messages) == (None, [])
    response.cancel()
    with pytest.raises(asyncio.CancelledError):
        list(response.events)


def test_an_unread_run_finishes_or_gives_up_its_question_when_the_program_ends():
    program = """
from autogen import ConversableAgent
def agent(reply):
    made = ConversableAgent("a", human_input_mode="NEVER")
    made.register_reply([ConversableAgent], lambda *_, **__: (True, reply()))
    return made
waiting = agent(lambda: "x").run(message="q", user_input=True)
agent(lambda: 1 / 0).run(message="q")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert ended.returncode == 0 and "nothing read its response" in ended.stderr


def test_an_error_reaches_the_reader(bot):
    with pytest.raises(openai.AuthenticationError):
        list(bot(Refuse(401)).run(message="q").events)


def test_finished_runs_are_let_go(bot):
    agent, users = bot(then="x"), weakref.WeakSet()
    for _ in range(5):
        agent.run(message="q", silent=True).process()
        users.update(agent.chat_messages)
    join_threads("tertulia-run")
    gc.collect()
    assert len(users) == 1


def test_tools_lent_for_one_run_leave_the_agents_own_as_they_were(bot):
    def other(n: int) -> int:
        """Triple a number."""
        return 3 * n

    def undescribed(n: int) -> int: ...

    other.__name__ = "double"
    agent = bot(*[Call("double", n=2), "Done."] * 2, functions=[double])
    with pytest.warns(UserWarning, match="overridden"):
        assert said(agent.run(message="q", tools=[other]).messages)[2] == "6"
    assert said(agent.run(message="q").messages)[2] == "4"
    plain = bot(name="plain")
    with pytest.raises(ValueError, match="needs a description"):
        plain.run(message="q", tools=[double, undescribed]).process()
    assert (plain.tools, plain.llm_config.get("tools")) == ([], None)


UNREAD = """
import asyncio, time
from tertulia import AssistantAgent
from tertulia.testing import Call, ScriptedModel

async def slow() -> str:
    "Takes a while."
    await asyncio.sleep(0.2)
    return await asyncio.to_thread(lambda: print("ran") or "ok")

AssistantAgent("bot", llm_config=ScriptedModel(Call("slow"), "Done.").llm_config, functions=[slow]).run(message="q")
"""


def test_a_run_that_nobody_reads_can_use_threads_after_the_program_has_reached_its_end():
    assert subprocess.run([sys.executable, "-c", UNREAD], capture_output=True, text=True, timeout=60).stdout == "ran\n"
