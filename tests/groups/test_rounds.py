import json
from functools import partial, partialmethod

import pytest
import wrapt
from support import proxy, said

import autogen
from autogen import GroupChat, GroupChatManager
from tertulia.testing import Call


def test_the_opening_is_a_round_and_everyone_hears_everything(table):
    table.seat(max_round=3).talk()
    assert table.group.messages == [
        {"content": text, "role": "user", "name": name} for name, text in [("user", "task"), ("a", "A"), ("b", "B")]
    ]
    assert [message["role"] for message in table.a.chat_messages[table.manager]] == ["user", "assistant", "user"]
    assert said(table.c.chat_messages[table.manager]) == said(table.result) == ["task", "A", "B"]
    assert (table.result.stop_reason, table.result.summary, table.manager.last_speaker) == ("max_round", "B", table.b)
    assert table.manager.chat_messages_for_summary(table.user) == table.group.messages


def test_each_chat_has_its_own_rounds_and_clears_unless_told_not_to(table):
    table.seat(max_round=2).talk("one").talk("two", clear_history=False)
    assert said(table.c.chat_messages[table.manager]) == ["one", "A", "two", "A"]
    table.group.max_round = 3
    table.talk("three")
    assert said(table.c.chat_messages[table.manager]) == said(table.group.messages) == ["three", "A", "B"]


def test_the_initiator_need_not_be_a_member(table):
    assert table.seat(agents=[table.a, table.b], max_round=4).talk().speakers == "a b a"


def test_the_manager_can_open_and_a_bare_send_goes_on(table, call):
    table.seat(max_round=2)
    call(table.manager.initiate_chat, table.a, message="start")
    call(table.user.send, "more", table.manager, request_reply=True)
    assert said(table.group.messages) == ["A", "B", "more", "A"]


@pytest.mark.parametrize(("words", "speakers"), [("TERMINATE", "a"), ("Mine is done. TERMINATE", "a b c user")])
def test_only_an_exact_terminate_from_a_member_ends_the_group(server, table, words, speakers):
    server.model("a", words)
    assert table.seat().talk().speakers == speakers
    assert said(table.c.chat_messages[table.manager])[1] == words


def test_a_selected_proxy_accepts_a_closing_terminate(server, table):
    server.model("c", "Done. TERMINATE")
    assert (table.seat().talk().speakers, table.result.stop_reason) == ("a b c", "terminated")


def test_the_managers_test_ends_the_chat_and_a_members_only_when_it_is_selected(table):
    assert table.seat(manager={"is_termination_msg": lambda m: m["content"] == "B"}).talk().speakers == "a b"
    table.c._is_termination_msg = lambda message: message["content"] == "A"
    assert table.seat().talk().speakers == "a b c user"
    assert table.seat(agents=[table.user, table.a, table.c]).talk().speakers == "a"


def test_repetition_is_no_stall_in_a_group(table):
    assert table.seat(max_round=20).talk().result.stop_reason == "max_round"


def test_a_person_takes_part_and_can_leave(table, typed):
    table.user.human_input_mode = "ALWAYS"
    typed.extend(["mine", "exit"])
    table.seat(agents=[table.user, table.a], max_round=9).talk()
    assert (said(table.result), table.result.stop_reason) == (["task", "A", "mine", "A"], "exit")


@pytest.mark.parametrize("old_style", [False, True])
def test_calls_and_results_in_the_record(server, table, old_style):
    table.a.llm_config = server.model("a", Call("f"), functions=[{"name": "f"}] if old_style else None)
    table.user.register_function({"f": lambda: 7})
    table.seat(max_round=4).talk()
    assert [(m["role"], m["name"], m["content"]) for m in table.group.messages[1:]] == [
        ("assistant", "a", ""),
        ("function", "f", "7") if old_style else ("tool", "user", "7"),
        ("user", "a", "A"),
    ]


def test_introductions_reach_members_but_not_the_record(server, table):
    table.seat(max_round=2, send_introductions=True).talk()
    assert "b: Does b.\nc: Does c." in server.requests[0]["messages"][1]["content"]
    assert said(table.group.messages) == ["task", "A"]


def test_cost_covers_members_selection_and_summary(server, table):
    table.seat("auto", chair=["b", "a", "gist"], max_round=3).talk(summary_method="reflection_with_llm")
    cost = table.result.cost["usage_including_cached_inference"]
    assert (table.result.summary, cost["total_cost"]) == ("gist", pytest.approx(5 * 0.11))
    assert table.manager.get_total_usage()["chair"]["total_tokens"] == cost["chair"]["total_tokens"] == 330


def test_a_chats_cache_is_lent_to_members_and_selector(server, table):
    cache = autogen.InMemoryCache()
    table.seat("auto", chair=["b", "a"], max_round=3).talk(cache=cache).talk(cache=cache)
    assert (table.speakers, len(server.requests), table.a.client_cache) == ("b a", 4, None)


@pytest.mark.parametrize("call", ["sync"], indirect=True)
def test_ctrl_c_gives_the_admin_the_floor(table):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    table.a.register_reply(GroupChatManager, interrupt)
    assert table.seat(admin_name="c", max_round=2).talk().speakers == "c"
    with pytest.raises(KeyboardInterrupt) as caught:
        table.seat().talk()
    assert caught.value.chat_result.stop_reason == "cancelled"


@pytest.mark.parametrize(
    ("keys", "left", "a_keeps", "b_keeps"),
    [
        ("Clear History", "", [], []),
        ("clear history 1 and go on", "and go on", ["B"], ["B"]),
        ("Now clear history a", "Now", [], ["task", "A", "B"]),
        ("CLEAR HISTORY b 2.", "", ["task", "A", "B"], ["A", "B"]),
        ("an unclear history", "an unclear history", ["task", "A", "B"], ["task", "A", "B"]),
    ],
)
def test_clear_history(table, typed, keys, left, a_keeps, b_keeps):
    table.user.human_input_mode = "ALWAYS"
    typed.append(keys)
    table.seat(agents=[table.user, table.a, table.b], max_round=4, enable_clear_history=True).talk()
    views = [said(agent.chat_messages[table.manager]) for agent in (table.a, table.b)]
    assert views == [[*a_keeps, left], [*b_keeps, left]]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("remove", ["TERMINATE", lambda text: text.removesuffix("TERMINATE")])
def test_resume(server, table, call, as_text, remove):
    server.model("a", Call("f"))
    server.model("b", "B TERMINATE")
    table.user.register_function({"f": lambda: 7})
    saved = json.loads(json.dumps(table.seat().talk().group.messages))
    manager = table.seat(max_round=2, send_introductions=True).manager
    speaker, last = call(manager.resume, manager.messages_to_string(saved) if as_text else saved, remove)
    assert (speaker, last["content"], saved[-1]["content"]) == (table.b, "B ", "B TERMINATE")
    call(speaker.initiate_chat, manager, message=last, clear_history=False)
    assert table.group.messages[:4] == saved[:4]
    assert said(server.asked("c")[0]["messages"])[1:] == ["user: task", None, "7", "a: A", "b: B "]
    assert table.a.chat_messages[manager][3]["role"] == "assistant"


def test_a_nameless_message_is_the_managers(table, call):
    manager = table.seat(max_round=2).manager
    speaker, last = call(manager.resume, [{"content": "A", "name": "a"}, {"content": "Go on."}])
    assert speaker is manager
    call(speaker.initiate_chat, manager, message=last, clear_history=False)
    assert said(table.group.messages) == ["A", "Go on.", "U"]


def test_a_chat_that_an_outsider_opened_can_be_resumed(server, table, call):
    table.seat(agents=[table.a, table.b], max_round=2).talk()
    saved = table.manager.messages_to_string(table.group.messages)
    speaker, last = call(table.seat(agents=[table.a, table.b], max_round=2).manager.resume, saved)
    call(speaker.initiate_chat, table.manager, message=last, clear_history=False)
    assert (table.group.messages[0]["name"], table.speakers) == ("user", "a b")
    assert "task" in server.prompt("b")


def test_a_manager_without_a_model_borrows_one_that_reads_everything_anyway(server, table):
    table.a.register_hook("process_last_received_message", lambda text: "[redacted]")
    server.model("b", "c")
    assert table.seat("auto", max_round=2).talk().speakers == "c"
    assert [request["model"] for request in server.requests] == ["b", "c"]
    with pytest.raises(ValueError, match="has no model"):
        table.seat("auto", agents=[table.user, table.a]).talk()


def test_any_agent_can_run_a_group(table, call):
    host = proxy("host")
    group = table.seat(agents=[table.a, table.b], max_round=3).group
    host.register_reply([type(table.user), None], type(table.manager).run_chat, config=group)
    call(table.user.initiate_chat, host, message="task")
    assert said(group.messages) == ["task", "A", "B"]


WITH_A_STRANGER = [{"content": "x", "name": "a"}, {"content": "y", "name": "stranger"}]


@pytest.mark.parametrize("saved", [[], "", "[]", "{}", WITH_A_STRANGER, [{"name": "a"}] * 2])
def test_a_refused_resume_loses_nothing(table, call, saved):
    table.seat(max_round=2).talk()
    with pytest.raises(ValueError):
        call(table.manager.resume, saved)
    assert said(table.group.messages) == ["task", "A"]


def test_members():
    a, b, c, twin = proxy("a"), proxy("b"), proxy("c"), proxy("a")
    inner = GroupChatManager(GroupChat([c, twin]), "inner")
    group = GroupChat([a, b, inner])
    assert (group.agent_names, group.messages) == (["a", "b", "inner"], [])
    assert group.nested_agents() == [a, b, inner, c, twin]
    assert (group.agent_by_name("c"), group.agent_by_name("c", recursive=True)) == (None, c)
    assert [group.next_agent(a), group.next_agent(inner), group.next_agent(c), group.next_agent(b, [a])] == [b, a, a, a]
    with pytest.raises(autogen.AgentNameConflict):
        group.agent_by_name("a", recursive=True, raise_on_name_conflict=True)
    with pytest.raises(autogen.UndefinedNextAgent):
        group.next_agent(a, [c])
    with pytest.raises(ValueError, match="functions or tools"):
        GroupChatManager(group, llm_config={"model": "m", "functions": [{"name": "f"}]})


def test_a_program_can_clear_the_histories_itself(table):
    table.seat(max_round=3).talk()
    assert table.manager.clear_agents_history({"content": "clear history 1 Hi"}, table.group) == "Hi"
    assert said(table.group.messages) == said(table.a.chat_messages[table.manager]) == ["B"]


@pytest.mark.parametrize("where", ["instance", "class", "tracer"])
def test_a_patched_receive_sees_what_the_manager_passes_round(table, monkeypatch, where):
    table.seat(max_round=3)
    member, heard = table.c, []

    def watched(original, instance, args, kwargs):
        if instance is member:
            heard.append(args[0]["content"])
        return original(*args, **kwargs)

    for name in ("receive", "a_receive"):
        original, owner = getattr(type(member), name), member if where == "instance" else type(member)
        if where == "tracer":
            patch = wrapt.FunctionWrapper(original, watched)
        elif where == "class":
            patch = partialmethod(lambda self, real, *args: watched(partial(real, self), self, args, {}), original)
        else:
            patch = partial(lambda real, *args: watched(real, member, args, {}), getattr(member, name))
        monkeypatch.setattr(owner, name, patch)
    table.talk()
    assert heard == ["task", "A", "B"]
