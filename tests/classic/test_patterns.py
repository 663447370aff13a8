import asyncio
import threading

import pytest
from autogen.agentchat import run_group_chat
from autogen.agentchat.group import (
    AgentNameTarget,
    AgentTarget,
    AskUserTarget,
    ContextVariables,
    FunctionTarget,
    FunctionTargetResult,
    GroupChatConfig,
    GroupChatTarget,
    NestedChatTarget,
    OnCondition,
    OnContextCondition,
    ReplyResult,
    RevertToUserTarget,
    StayTarget,
    StringAvailableCondition,
    StringContextCondition,
    StringLLMCondition,
    TerminateTarget,
)  # fmt: skip
from autogen.agentchat.group.patterns import (
    AutoPattern,
    DefaultPattern,
    ManualPattern,
    RandomPattern,
    RoundRobinPattern,
)
from autogen.agentchat.group.targets.group_manager_target import GroupManagerSelectionMessageString, GroupManagerTarget
from autogen.events.agent_events import ErrorEvent, RunCompletionEvent
from support import proxy, said

from autogen import Team, needs_approval, register_function
from tertulia.session import Session
from tertulia.testing import Call, record, replay


def by_model(target, **settings):
    return OnCondition(target=target, condition=StringLLMCondition("When it suits."), **settings)


def when(key, target):
    return OnContextCondition(target=target, condition=StringContextCondition(variable_name=key))


def hand_off(request):
    return Call(request["tools"][-1]["function"]["name"])


def test_handoffs_are_tried_in_their_order(server, agent, talk):
    def unlock(context_variables):
        """Unlock."""
        context_variables["open"] = True

    a, b, c = agent("a", Call("unlock"), functions=[unlock]), agent("b", hand_off), agent("c")
    a.register_handoff(when("open", AgentTarget(b)))
    b.register_handoffs([by_model(AgentTarget(c)), by_model(StayTarget(), available=StringAvailableCondition("no"))])
    c.handoffs.add_after_work(OnContextCondition(target=StayTarget())).add_after_work(when("open", TerminateTarget()))
    result = talk(DefaultPattern(a, [a, b, c], group_after_work=StayTarget()))
    assert (result.speakers, result.last, result.stop_reason) == ("tools a tools c", c, "terminated")
    assert [request["model"] for request in server.requests] == ["a", "b", "c"]
    assert (result.chat_history[0], said(result)[2]) == ({"content": "task", "role": "assistant"}, "")
    assert "hand_off" not in server.prompt("c") and "unlock" in server.prompt("c")


@pytest.mark.parametrize("hidden", [True, False])
def test_a_handoff_beside_another_call_is_all_that_is_hidden(server, agent, talk, hidden):
    a, b = agent("a", [Call("hand_off_to_b", reason="why"), Call("look")]), agent("b")
    register_function(lambda: {"n": 1}, caller=a, executor=b, name="look", description="Look.")
    a.register_handoff(by_model(AgentTarget(b)))
    talk(DefaultPattern(a, [a, b], exclude_transit_message=hidden))
    assert ("hand_off" not in server.prompt("b"), '{"n": 1}' in server.prompt("b")) == (hidden, True)


def test_tools_change_the_very_context_and_run_in_order(agent, talk):
    async def slow(context_variables: ContextVariables):
        """Slow."""
        await asyncio.sleep(0.02)
        with context_variables["lock"]:
            context_variables["order"].append("slow")
        context_variables.remove("old")
        return TerminateTarget()

    def quick(context_variables: dict):
        """Quick."""
        context_variables["order"].append(type(context_variables).__name__)
        return ReplyResult(message="ok", target=StayTarget(), context_variables=ContextVariables({"new": 1}))

    a = agent("a", [Call("slow"), Call("quick")], functions=[slow, quick])
    context = ContextVariables({"lock": threading.Lock(), "old": 1, "order": []})
    result = talk(DefaultPattern(a, [a], context_variables=context))
    assert (result.speakers, result.context is context) == ("tools a", True)
    assert (list(context.keys()), context["order"]) == (["lock", "order", "new"], ["slow", "dict"])


def test_agents_can_be_used_again_and_keep_nothing_of_a_pattern(agent, talk):
    def count(context_variables):
        """Count."""
        context_variables["n"] = context_variables.get("n", 0) + 1
        return TerminateTarget()

    a, b = agent("a", "A", Call("count"), Call("count"), functions=[count]), agent("b")
    assert (
        talk(RoundRobinPattern(a, [b, a], user_agent=proxy(default_auto_reply="U")), max_rounds=4).speakers
        == "a b user"
    )
    for context in (ContextVariables(), ContextVariables()):
        result = talk(DefaultPattern(a, [a], context_variables=context))
        assert (result.context is context, context.to_dict(), result.last) == (True, {"n": 1}, a)
    assert (a.handoffs.after_works, a.function_map, len(a.llm_config["tools"])) == ([], {}, 1)


def test_two_members_tools_of_one_name_are_each_their_own(agent, talk):
    a, b = agent("a", Call("who")), agent("b", Call("who"))
    a.register_for_llm(name="who", description="d")(lambda: ReplyResult(message="of a", target=AgentTarget(b)))
    b.register_for_llm(name="who", description="d")(lambda: "of b")
    assert said(talk(DefaultPattern(a, [a, b])))[2::2] == ["of a", "of b"]


def test_approval_is_asked_of_the_user_agent(agent, talk):
    a, user = agent("a", Call("pay")), proxy()
    a.register_for_llm(name="pay", description="d")(needs_approval(lambda: pytest.fail("paid")))
    user.get_human_input = lambda prompt: "too dear"
    assert "too dear" in said(talk(DefaultPattern(a, [a], user_agent=user)))[2]


def test_the_user_is_answered_by_the_agent_who_asked(agent, talk, typed):
    typed.extend(["Blue.", "exit"])
    a, b, user = agent("a"), agent("b", hand_off), proxy(human_input_mode="ALWAYS")
    a.handoffs.set_after_work(AgentTarget(b))
    b.register_handoff(by_model(AgentTarget(user)))
    result = talk(DefaultPattern(a, [a, b], user_agent=user, group_after_work=RevertToUserTarget()))
    assert (result.speakers, result.stop_reason, result.last) == ("a tools user b", "exit", b)


def test_selection_never_offers_a_hidden_member(server, agent, talk, typed, capsys):
    a, b = agent("a"), agent("b")
    question = GroupManagerSelectionMessageString(message="Pick {one} of {agentlist}.")
    manager = {"llm_config": server.model("chair", "a", "b")}
    assert (
        talk(AutoPattern(a, [a, b], group_manager_args=manager, selection_message=question), max_rounds=4).speakers
        == "a a b"
    )
    assert server.prompt("chair").endswith("Pick {one} of ['a', 'b'].") and "_Group" not in server.prompt("chair")
    typed.extend(["2", "2"])
    assert talk(ManualPattern(a, [a, b]), max_rounds=3).speakers == "a b"
    assert talk(DefaultPattern(a, [a, b], group_after_work=AskUserTarget()), max_rounds=3).speakers == "a b"
    assert talk(RandomPattern(b, [a, b]), max_rounds=4).speakers == "b a b"
    assert "_Group" not in capsys.readouterr().out


def test_any_target_serves_in_any_handoff(server, agent, talk):
    def decide(text, context, to):
        return FunctionTargetResult(target=AgentNameTarget(to), messages=f"psst: {text}", context_variables={"k": 1})

    a, b, c = agent("a", hand_off), agent("b", hand_off), agent("c")
    a.register_handoff(by_model(FunctionTarget(decide, extra_args={"to": "b"})))
    b.register_handoff(by_model(GroupManagerTarget()))
    result = talk(DefaultPattern(a, [a, b, c], group_manager_args={"llm_config": server.model("chair", "c")}))
    assert (result.last, result.context["k"]) == (c, 1)
    assert "psst: task" in server.prompt("b") and "psst" not in server.prompt("c") + str(said(result))


@pytest.mark.parametrize("kind", ["nested", "group"])
def test_an_inner_chat_gets_the_task_and_returns_to_its_owner(server, agent, talk, kind):
    a, inner = agent("a", hand_off), agent("inner")
    if kind == "nested":
        target = NestedChatTarget(nested_chat_config={"chat_queue": [{"recipient": inner, "max_turns": 1}]})
    else:
        target = GroupChatTarget(group_chat_config=GroupChatConfig(pattern=DefaultPattern(inner, [inner])))
    a.register_handoff(by_model(target))
    result = talk(DefaultPattern(a, [a]))
    assert (result.speakers, said(result)[3:]) == ("tools a_nested_1 a", ["INNER", "A"])
    assert said(server.asked("inner")[0]["messages"])[1:] == ["task"]
    assert "inner" in result.cost["usage_including_cached_inference"]


def test_a_nested_chat_as_after_work_with_carryover(server, agent, talk):
    def opening(recipient, messages, sender, config):
        return f"Order {sender.context_variables['id']}"

    a, inner = agent("a"), agent("inner")
    chat = {"recipient": inner, "max_turns": 1, "message": opening, "carryover_config": {"summary_method": "all"}}
    a.handoffs.set_after_work(NestedChatTarget(nested_chat_config={"chat_queue": [chat]}))
    result = talk(DefaultPattern(a, [a], context_variables=ContextVariables({"id": 7})), max_rounds=3)
    assert (result.last, server.prompt("inner").endswith("Order 7\nContext:\ntask\nA")) == (a, True)


@pytest.mark.parametrize("names", [(None, None, None), ("user", "b", "user"), ("visitor", "b", "b")])
def test_resuming(server, agent, talk, names):
    a, b = agent("a"), agent("b")
    earlier = [{"role": "user", "content": f"m{n}", "name": name} for n, name in enumerate(names)]
    result = talk(DefaultPattern(a, [a, b], user_agent=proxy() if "user" in names else None), earlier)
    assert said(result) == ["m0", "m1", "m2", "A"]
    assert all(text in server.prompt("a") for text in said(earlier))


def test_a_history_with_calls_can_be_resumed(server, agent, talk):
    a, b = agent("a", hand_off), agent("b")
    a.register_handoff(by_model(AgentTarget(b)))
    history = talk(DefaultPattern(a, [a, b])).chat_history
    result = talk(DefaultPattern(b, [a, b]), [*history, {"role": "user", "content": "more"}])
    assert said(result) == [*said(history), "more", "B"] and "hand_off" not in server.prompt("b")


def test_a_replay_follows_the_recorded_targets_and_context(agent, talk):
    def note(context_variables):
        """Note."""
        ran.append(context_variables.remove("old"))
        context_variables["log"].append("noted")
        return AgentNameTarget("b")

    def chat():
        a, b, c = agent("a", Call("note"), functions=[note]), agent("b", hand_off), agent("c")
        b.register_handoff(by_model(AgentTarget(c), available=StringAvailableCondition("log")))
        result = talk(DefaultPattern(a, [a, b, c], context_variables=ContextVariables({"old": 1, "log": []})))
        return result.chat_history, result.context.to_dict(), result.last.name

    ran = []
    with record("chat.json"):
        recorded = chat()
    with replay("chat.json"):
        assert chat() == recorded
    assert (recorded[1:], ran) == (({"log": ["noted"]}, "c"), [True])


def test_slips_are_refused_before_any_request(server, agent, talk):
    a, b = agent("a"), agent("b")
    patterns = {
        "initial_agent": DefaultPattern(a, [b]),
        "own name": DefaultPattern(a, [a, agent("a")]),
        "group_manager_args": AutoPattern(a, [a, b]),
        "leads to b": DefaultPattern(a, [a], group_after_work=AgentTarget(b)),
    }
    for words, pattern in patterns.items():
        with pytest.raises(ValueError, match=words):
            talk(pattern)
    with pytest.raises(ValueError, match=r"AgentTarget\(agent\)"):
        by_model(b)
    with pytest.raises(TypeError):
        a.handoffs.add_context_condition(by_model(StayTarget()))
    assert not server.requests


def test_a_run_ends_with_its_completion_or_its_error(agent):
    a = agent("a")
    response = run_group_chat(DefaultPattern(a, [a], context_variables=ContextVariables({"n": 1})), "task")
    assert next(response.events).model_dump()["content"]["content"] == "task"
    *_, last = response.events
    assert isinstance(last, RunCompletionEvent) and last.content.context_variables["n"] == 1
    assert (response.summary, response.last_speaker) == ("A", "a")
    events = []
    with pytest.raises(ValueError, match="no user_agent"):
        events.extend(run_group_chat(DefaultPattern(a, [a], group_after_work=RevertToUserTarget()), "task").events)
    assert isinstance(events[-1], ErrorEvent)


def test_as_a_teams_lead_it_keeps_each_sessions_context_and_place(agent, call):
    def add(context_variables: ContextVariables):
        """Add."""
        context_variables["cart"].append("tea")

    def build(*replies):
        desk, shop = agent("desk"), agent("shop", *replies, functions=[add])
        desk.register_handoff(OnContextCondition(target=AgentTarget(shop)))
        shop.handoffs.set_after_work(RevertToUserTarget())
        return Team(proxy(), DefaultPattern(desk, [desk, shop], context_variables=shared))

    shared = ContextVariables({"cart": []})
    team = build(Call("add"), "More?", Call("add"), "Two.")
    assert call(team.ask, "Tea.").text == "More?"
    assert [message["name"] for message in call(team.ask, "Yes.").transcript][:2] == ["user", "shop"]
    assert team.session.state["context_variables"] == shared.to_dict() == {"cart": ["tea", "tea"]}
    with Session("ben", served=True).use():
        call(build(Call("add")).ask, "Tea.")
        assert shared["cart"] == ["tea"]
