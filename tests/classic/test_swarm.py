import asyncio

import pytest
from autogen.agentchat.contrib.swarm_agent import (
    AfterWork,
    AfterWorkOption,
    ContextExpression,
    OnCondition,
    OnContextCondition,
    SwarmResult,
    a_run_swarm,
    initiate_swarm_chat,
    register_hand_off,
)  # fmt: skip
from support import said

from autogen import AFTER_WORK, ON_CONDITION, UPDATE_SYSTEM_MESSAGE, SwarmAgent
from tertulia.testing import Call


def test_the_first_swarms(server, agent):
    def verify(name: str, context_variables: dict) -> SwarmResult:
        """Verify."""
        context_variables["name"] = name
        return SwarmResult(values="ok", context_variables=context_variables)

    def go() -> SwarmAgent:
        """Go."""
        return c

    a = SwarmAgent(
        "a", llm_config=server.model("a", Call("verify", name="Ana"), Call("hand_off_to_b")), functions=verify
    )
    b = agent("b", Call("go"), functions=[go])
    c = agent("c", update_agent_state_before_reply=UPDATE_SYSTEM_MESSAGE(update_function="Serve {name}."))
    a.register_hand_off([ON_CONDITION(b, lambda agent, messages: "Now.", "name"), AFTER_WORK("TERMINATE")])
    context = {"name": None}
    _, returned, last = initiate_swarm_chat(a, "Hi.", [a, b, c], context_variables=context)
    assert (returned is context, last, c.get_context("name"), c._context_variables) == (True, c, "Ana", {"name": "Ana"})
    assert [len(request["tools"]) for request in server.asked("a")] == [1, 2]
    assert server.prompt("c").startswith("Serve Ana.")


@pytest.mark.parametrize(
    ("after", "replies"),
    [
        (AfterWorkOption.TERMINATE, "A"),
        (AfterWorkOption.REVERT_TO_USER, "A"),
        ("stay", "AA"),
        ("b", "AB"),
        (lambda last, messages, group: group.agents[1], "AB"),
        (lambda last, messages, group: AfterWorkOption.STAY, "AA"),
        (AfterWorkOption.SWARM_MANAGER, "AB"),
    ],
)
def test_after_work(server, agent, after, replies):
    a, b, manager = agent("a"), agent("b"), {"llm_config": server.model("chair", "b")}
    result, _, _ = initiate_swarm_chat(a, "Hi.", [a, b], None, manager, 3, after_work=AfterWork(after))
    assert said(result)[1:] == list(replies)


def test_context_conditions_and_nested_chats_in_an_async_run(agent):
    async def run():
        response = await a_run_swarm(a, "Hi.", [a, b], context_variables={"n": 2})
        return await response.messages, await response.last_speaker

    a, b = agent("a"), agent("b", Call("hand_off_to_a_nested_chat"))
    register_hand_off(a, OnContextCondition(b, ContextExpression("${n} > 1")))
    register_hand_off(b, OnCondition({"chat_queue": [{"recipient": agent("inner"), "max_turns": 1}]}, "Ask."))
    messages, last = asyncio.run(run())
    assert (said(messages)[-2:], last) == (["INNER", "B"], "b")
