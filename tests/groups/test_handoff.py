from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import proxy, said

from autogen import ConversableAgent, GroupChat, GroupChatManager, events
from tertulia import Team
from tertulia.testing import Call


def test_thirty_rounds_make_at_most_thirty_one_calls(server, table):
    for name, successor in ["ac", "cb", "ba"]:
        server.model(name, then=f"Said.\nNEXT: {successor}")
    table.seat("handoff", chair="a", max_round=30).talk()
    assert (table.speakers, len(server.requests)) == (" ".join("acb" * 10)[:-2], 30)
    assert set(said(table.result)) == {"task", "Said."}


def test_a_speaker_is_told_its_legal_successors_and_only_when_there_is_a_choice(server, table):
    edges = {table.user: [table.a], table.a: [table.b, table.c], table.b: [table.a]}
    rules = {"allowed_or_disallowed_speaker_transitions": edges, "speaker_transitions_type": "allowed"}
    server.model("a", "NEXT: b")
    table.seat("handoff", max_round=3, **rules).talk()
    assert server.requests[0]["messages"][0]["content"].endswith("\n- b: Does b.\n- c: Does c.")
    assert ("NEXT" in server.prompt("b"), table.a.system_message) == (False, "You are a.")


@pytest.mark.parametrize("reply", ["Said.", "Said.\nNEXT: nobody", "Said.\nNEXT: a", "Said.\nNEXT: b or c"])
def test_a_missing_or_illegal_name_falls_back_to_the_selector(server, table, reply):
    server.model("a", reply)
    table.seat("handoff", chair="c", first_speaker=table.a, allow_repeat_speaker=False, max_round=3).talk()
    assert said(table.result) == ["task", "Said.", "C"]


def test_a_result_goes_back_to_its_caller_with_no_selection(server, table):
    server.model("b", Call("f"), "Got it.\nNEXT: a")
    table.user.register_function({"f": lambda: "NEXT: c"})
    assert table.seat("handoff", first_speaker=table.b).talk().speakers == "b user b a"
    assert said(table.result)[2] == "NEXT: c"


def test_tokens_stay_clean_when_a_program_wraps_create(server, table):
    for client in (table.a.client, table.seat("handoff", chair="a", max_round=2).manager.client):
        client.create = lambda create=client.create, **config: create(**config)
    server.model("a", "Said.\nNEXT: b")
    heard = []
    with events.subscribe(heard.append, tokens=True):
        table.talk()
    assert [(event.agent, event.text) for event in heard if isinstance(event, events.Token)] == [("a", "Said.")]


def streamed(pieces):
    """What the group stores, what the stream shows and who is handed to, when a reply arrives in these pieces."""

    class Model:
        endpoint = "pieces"

        async def stream(self, request, on_chunk):
            for piece in pieces:
                on_chunk({"choices": [{"delta": {"content": piece}}]})

    speaker = ConversableAgent("a", llm_config={"model": "m", "served_by": Model()})
    members = [speaker, proxy("fallback"), proxy("Tom_Lee"), proxy("nexus")]
    group, heard = GroupChat(members, [], 3, speaker_selection_method="handoff", first_speaker=speaker), []
    with events.subscribe(heard.append, tokens=True):
        proxy().initiate_chat(GroupChatManager(group, is_termination_msg=lambda _: False), message="q", silent=True)
    shown = "".join(event.text for event in heard if isinstance(event, events.Token))
    return group.messages[1]["content"], shown, [e.speaker for e in heard if isinstance(e, events.SpeakerChosen)][1]


@pytest.mark.parametrize(
    ("reply", "text", "successor"),
    [
        ("Hi.\r\n\r\n**NEXT:** Tom\\_Lee\r\n", "Hi.", "Tom_Lee"),
        ("Hi. Next: tom lee.", "Hi.", "Tom_Lee"),
        ("Hi.\n`NEXT: <nexus>`", "Hi.", "nexus"),
        ("Hi.\n- NEXT: nexus", "Hi.", "nexus"),
        ("Hi.\n### NEXT: nexus", "Hi.", "nexus"),
        ("Hi.\nNEXT:\nnexus", "Hi.", "nexus"),
        ("What comes next: a plan. NEXT: nexus", "What comes next: a plan.", "nexus"),
        ("Hi.\nNEXT: nexus\nTERMINATE", "Hi.\nTERMINATE", "nexus"),
        ("NEXT: TERMINATE", "TERMINATE", "fallback"),
        ("Next: pack your bags", "Next: pack your bags", "fallback"),
        ("See you soon", "See you soon", "fallback"),
    ],
)
@pytest.mark.parametrize("cut", [list, lambda reply: [reply]])
def test_lines_as_models_write_them(reply, text, successor, cut):
    assert streamed(cut(reply)) == (text, text, successor)


WORDS = st.lists(st.sampled_from(["a", " ", "\n", "n", "next", "Next:", ":", "*", "`", "-", "é", "t", "x" * 90]))


@settings(max_examples=200)
@given(
    words=WORDS,
    line=st.sampled_from(["", "\nNEXT: nexus", " NEXT: nexus\n", "\n\n**NEXT: nexus**", "\n> next: nexus"]),
    cuts=st.lists(st.integers(0, 60)),
)
def test_the_line_never_shows_and_nothing_else_is_lost_however_it_is_cut(words, line, cuts):
    body = f"Hi {''.join(words)}."
    reply = body + line
    edges = sorted({0, len(reply), *(max(0, len(reply) - back) for back in cuts)})
    pieces = [reply[start:end] for start, end in pairwise(edges)]
    assert streamed(pieces) == (body, body, "nexus" if line else "fallback")


@pytest.mark.parametrize(("reply", "speakers"), [("Which day?", "a user"), ("Which day?\nNEXT: c", "a c")])
def test_a_question_that_names_nobody_goes_to_the_user(server, table, reply, speakers):
    server.model("a", reply)
    assert table.seat("handoff", chair="b", first_speaker=table.a, max_round=3).talk().speakers == speakers
    assert not server.asked("chair")


def test_it_is_the_answer_where_the_teams_user_is_no_member(server, table):
    server.model("a", "Which day?")
    group = GroupChat([table.a, table.b], speaker_selection_method="handoff", first_speaker=table.a)
    answer = Team(table.user, GroupChatManager(group)).ask("Book it.")
    assert (answer.text, answer.stop_reason, len(server.requests)) == ("Which day?", "terminated", 1)


def test_a_typed_speaker_is_not_asked_for_the_line(server, table):
    table.a.llm_config = server.model("a", '{"sure": "why?"}', response_format={"type": "json_object"})
    assert table.seat("handoff", chair="c", first_speaker=table.a, max_round=3).talk().speakers == "a c"
    assert "NEXT" not in server.prompt("a") and "NEXT" in server.prompt("c")
