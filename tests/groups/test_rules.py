import asyncio
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import proxy

from autogen import ConversableAgent, GroupChat, GroupChatManager
from tertulia.testing import ScriptedModel

A, B, C = (proxy(name) for name in "abc")


def graph(edges, kind="allowed"):
    return {"allowed_or_disallowed_speaker_transitions": edges, "speaker_transitions_type": kind}


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        ({}, {A: [A, B], B: [A, B]}),
        ({"allow_repeat_speaker": False}, {A: [B], B: [A]}),
        ({"allow_repeat_speaker": [B]}, {A: [B], B: [A, B]}),
        (graph({A: [B]}, "Allowed"), {A: [B]}),
        (graph({A: [B]}, "DISALLOWED"), {A: [A], B: [A, B]}),
    ],
)
def test_the_graph_that_settings_describe(rules, allowed):
    assert GroupChat([A, B], [], **rules).allowed_speaker_transitions_dict == allowed


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (graph({A: [B]}) | {"allow_repeat_speaker": True}, "allow_repeat_speaker"),
        (graph({A: [B]}, None), "speaker_transitions_type"),
        (graph({A: [B]}, "preferred"), "speaker_transitions_type"),
        (graph({C: [A]}), "begin at c"),
        (graph({A: B}), "list"),
        (graph({A: ["b"]}), "agents themselves"),
        ({"select_speaker_message_template": ""}, "empty"),
        ({"select_speaker_auto_none_template": ""}, "empty"),
        ({"max_retries_for_selecting_speaker": -1}, "negative"),
        ({"first_speaker": C}, "not c"),
        ({"first_speaker": "a"}, "themselves"),
        ({"requires": {A: B}}, "list"),
        ({"requires": {A: [A]}}, "a waits for a"),
        ({"requires": {A: [B], B: [A]}}, "a waits for b; b waits for a"),
        ({"first_speaker": A, "requires": {A: [B]}}, "a is the first speaker.*b"),
        (graph({A: [A], B: [A]}) | {"first_speaker": A, "requires": {B: [A]}}, "b waits for a"),
    ],
)
def test_rules_that_are_refused(rules, message):
    with pytest.raises(ValueError, match=message):
        GroupChat([A, B], [], **rules)


def test_slips_in_a_graph_are_only_logged(caplog):
    GroupChat([A, B, C], [], **graph({A: [B, B]}))
    assert ["from c" in caplog.text, "twice" in caplog.text] == [True, True]


@pytest.mark.parametrize("dead_end", ["no entry", "no edges"])
def test_one_way_on_costs_no_call_and_a_dead_end_ends_the_chat(server, table, dead_end):
    edges = {table.user: [table.c], table.c: [table.a]} | ({table.a: []} if dead_end == "no edges" else {})
    table.seat("auto", chair=["b"], **graph(edges)).talk()
    assert (table.speakers, table.result.stop_reason, server.asked("chair")) == ("c a", "no_speaker", [])


def test_order_rules_start_afresh_in_each_turn(server, table):
    table.seat(agents=[table.a, table.b, table.c], first_speaker=table.c, requires={table.a: [table.b]}, max_round=4)
    assert table.talk().talk(clear_history=False).speakers == "c b c user c b c"


def test_a_member_added_later_can_speak(table):
    table.seat(agents=[table.user, table.a], max_round=4).group.agents.append(table.b)
    assert table.talk().speakers == "a b user"


def test_mermaid():
    odd = proxy('say "hi"]')
    group = GroupChat([A, odd], first_speaker=A, requires={odd: [A]}, allow_repeat_speaker=False)
    assert group.to_mermaid().split("\n    ") == [
        *("flowchart LR", 'a0["a"]', 'a1["say #34;hi#34;#93;"]'),
        *("start((start)) --> a0", "a0 --> a1", "a1 --> a0", "a0 -. before .-> a1"),
    ]


NAMES = st.sampled_from("abcd")
SOME = st.lists(NAMES, unique=True)
ANSWERS = st.lists(NAMES | st.sampled_from(["", "a or b", "TERMINATE", '{"speaker": 3}', "user"]), min_size=1)


@settings(max_examples=200)
@given(
    edges=st.dictionaries(NAMES, SOME, min_size=3) | st.booleans(),
    needs=st.dictionaries(NAMES, st.lists(NAMES, max_size=2), max_size=2),
    first=st.none() | NAMES,
    method=st.sampled_from(["auto", "handoff", "random", "round_robin"]),
    answers=ANSWERS,
    is_async=st.booleans(),
)
def test_no_illegal_speaker_speaks_and_every_chat_ends(edges, needs, first, method, answers, is_async):
    answer = itertools.cycle(answers).__next__
    members = ScriptedModel(*[lambda request: f"Said.\nNEXT: {answer()}"] * 99).llm_config
    agent = {name: ConversableAgent(name, llm_config=members, human_input_mode="NEVER") for name in "abcd"}

    def resolved(names):
        return {agent[name]: [agent[other] for other in others] for name, others in names.items()}

    def legal(spoken):
        if first and not spoken:
            return {first}
        last = spoken[-1] if spoken else None
        after = edges.get(last, ()) if isinstance(edges, dict) and last else [n for n in "abcd" if edges or n != last]
        return {name for name in (after if last else "abcd") if set(needs.get(name, ())) <= set(spoken)}

    rules = graph(resolved(edges)) if isinstance(edges, dict) else {"allow_repeat_speaker": edges}
    rules |= {"first_speaker": agent.get(first), "requires": resolved(needs)}
    try:
        group = GroupChat([*agent.values()], [], 12, speaker_selection_method=method, **rules)
    except ValueError:
        turns = [[]]
        for turn in turns:  # every order, to a length that is enough for four agents
            turns += [[*turn, name] for name in legal(turn) if len(turn) < 6]
        waiting = {name for name, others in needs.items() if others}
        assert first in waiting or not waiting <= {name for turn in turns for name in turn}
        return
    manager = GroupChatManager(group, llm_config=ScriptedModel(*[lambda request: answer()] * 99).llm_config)
    user, how = proxy(), {"message": "q", "silent": True}
    result = asyncio.run(user.a_initiate_chat(manager, **how)) if is_async else user.initiate_chat(manager, **how)
    spoken = [message["name"] for message in group.messages[1:]]
    assert all(name in legal(spoken[:index]) for index, name in enumerate(spoken))
    if result.stop_reason == "no_speaker":
        assert not legal(spoken)
    else:
        assert (result.stop_reason, len(spoken)) == ("max_round", 11)


NAME = st.from_regex(r"[A-Za-zé][A-Za-z0-9_ .+-]{0,8}[A-Za-z0-9]", fullmatch=True)


@given(st.lists(NAME, min_size=2, max_size=4, unique_by=lambda name: name.lower().replace("_", " ")), st.data())
def test_any_member_is_found_by_its_name_however_the_answer_is_dressed(names, data):
    name = data.draw(st.sampled_from(names))
    dress = data.draw(st.sampled_from([str, str.upper, "**{}**".format, "'{}'\n".format, '{{"speaker": "{}"}}'.format]))
    group = GroupChat([proxy(one) for one in names])
    manager = GroupChatManager(group, llm_config=ScriptedModel(dress(name)).llm_config)
    assert group.select_speaker(proxy(), manager).name == name
