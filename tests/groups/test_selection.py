import random

import pytest
from support import Refuse, proxy, said

import autogen
from autogen import GroupChat, events
from tertulia.testing import Call


def test_the_selectors_request(server, table):
    assert table.seat("AUTO", chair=['{"speaker": "c"}', "I pick B."], max_round=3).talk().speakers == "c b"
    first, second = server.asked("chair")
    assert "a: Does a.\nb: Does b." in first["messages"][0]["content"]
    assert (second["messages"][-1]["role"], second["messages"][:2]) == ("user", first["messages"][:2])
    assert "['a', 'b', 'user']" in second["messages"][-1]["content"]
    answers = second["response_format"]["json_schema"]["schema"]["properties"]["speaker"]["enum"]
    assert answers == ["user", "a", "b", "same speaker"]


@pytest.mark.parametrize(
    ("answers", "speaker", "reason"),
    [(["b or c", "c"], "c", "model"), (["?", "", "b"], "b", "model"), (["?", "b and c", "TERMINATE"], "a", "fallback")],
)
def test_a_bad_answer_is_corrected_and_then_given_up_on_aloud(server, table, caplog, answers, speaker, reason):
    heard = []
    with events.subscribe(heard.append):
        table.seat("auto", chair=answers, max_round=2).talk()
    assert [(e.speaker, e.reason) for e in heard if isinstance(e, events.SpeakerChosen)] == [(speaker, reason)]
    assert len(server.asked("chair")) == len(answers)
    assert ("no single candidate" in caplog.text) == (reason == "fallback")


def test_templates_and_a_selector_model_of_its_own(server, table):
    table.seat(
        "auto",
        max_round=2,
        agents=[table.user, table.a, table.b],
        allow_repeat_speaker=False,
        select_speaker_auto_llm_config=server.model("cheap", "?", "a b", "b"),
        select_speaker_message_template="{roles}|{agentlist}",
        select_speaker_prompt_template=None,
        select_speaker_auto_none_template="none of {agentlist}",
        select_speaker_auto_multiple_template="several",
        role_for_select_speaker_messages="system",
    ).talk()
    sent = server.asked("cheap")[-1]["messages"]
    assert said(sent) == [
        "a: Does a.\nb: Does b.|['a', 'b']",
        "user: task",
        "?",
        "none of ['a', 'b']",
        "a b",
        "several",
    ]
    assert sent[-1]["role"] == "system"
    assert autogen.gather_usage_summary([table.manager])["usage_including_cached_inference"]["cheap"]


def test_a_server_that_refuses_the_constraint_is_asked_once(server, table):
    server.rules.append(lambda request: "response_format" in request and "unknown field")
    assert table.seat("auto", chair=["b", "c"], max_round=3).talk().speakers == "b c"
    assert ["response_format" in request for request in server.asked("chair")] == [True, False, False]


def test_a_failing_selector_is_an_error_not_a_guess(table):
    with pytest.raises(Exception, match=r"chair.*401"):
        table.seat("auto", chair=[Refuse(401)]).talk()


def test_a_long_chat_shrinks_for_the_selector_and_keeps_its_prefix(server, table, typed):
    table.user.human_input_mode = "ALWAYS"
    task, person, turn = "T" * 3000, "P" * 3000, f"opening {'x' * 3000} close"
    typed.append(person)
    server.model("a", then=turn)
    table.seat("auto", chair=["a", "user", "a", "a", "a", "a"], max_round=7).talk(task)
    before, last = (said(request["messages"])[1:-1] for request in server.asked("chair")[-2:])
    assert [len(text) > 3000 for text in last] == [True, False, True, False, True, True]
    assert (last[1][:10], last[1][-5:], last[:3]) == ("a: opening", "close", before[:3])


def test_a_transform_replaces_the_shrinking(server, table):
    table.seat("auto", chair=["a", "b"], max_round=3, select_speaker_transform_messages=lambda ms: ms[-1:]).talk()
    assert said(server.asked("chair")[1]["messages"])[1:-1] == ["a: A"]


@pytest.mark.parametrize(("keys", "may_end"), [("let's stop here", True), ("", False)])
def test_the_selector_may_end_the_chat_only_after_typed_text(server, table, typed, keys, may_end):
    table.user.human_input_mode = "ALWAYS"
    typed.append(keys)
    table.seat("auto", chair=["user", "TERMINATE", "b"], max_round=3).talk()
    assert (table.speakers, table.result.stop_reason) == (
        ("user", "terminated") if may_end else ("user b", "max_round")
    )
    assert ["TERMINATE" in str(request) for request in server.asked("chair")[:2]] == [False, may_end]


@pytest.mark.parametrize(
    ("keys", "speaker"), [(["4"], "c"), (["x", " 3 "], "b"), ([""], "a"), (["q"], "a"), (["0", "5"], "a")]
)
def test_manual(table, typed, capsys, keys, speaker):
    typed.extend(keys)
    assert (table.seat("manual", max_round=2).talk().speakers, list(typed)) == (speaker, [])
    assert "1: user\n2: a" in capsys.readouterr().out


def test_random_uses_the_global_generator(table, monkeypatch):
    monkeypatch.setattr(random, "choice", lambda agents: agents[-1])
    assert table.seat("random", allow_repeat_speaker=False).talk().speakers == "c b c b"


def test_a_function_picks_a_member_a_method_or_the_end(table):
    script = iter([table.c, table.c, "round_robin", None])
    table.seat(lambda last_speaker, groupchat: next(script), allow_repeat_speaker=False, max_round=9).talk()
    assert (table.speakers, table.result.stop_reason) == ("c c user", "no_speaker")


@pytest.mark.parametrize("method", ["by_age", lambda *_: "b", lambda *_: proxy("stranger"), lambda *_: 1])
def test_methods_that_cannot_work(table, method):
    with pytest.raises(ValueError):
        table.seat(method).talk()


def test_one_agent_is_no_group(table):
    with pytest.raises(ValueError, match="two agents"):
        table.seat(agents=[table.a]).talk()


def test_calls_go_to_whoever_can_run_them_even_twice_running(server, table):
    server.model("a", [Call("f"), Call("g")])
    table.b.register_function({"f": str})
    table.a.register_function({"f": str, "g": str})
    assert table.seat("auto", chair=["a"], allow_repeat_speaker=False, max_round=3).talk().speakers == "a a"


def test_a_call_that_nobody_knows(server, table):
    server.model("a", then=Call("unknown"))
    with pytest.raises(ValueError, match="unknown"):
        table.seat().talk()
    assert table.seat(func_call_filter=False, max_round=3).talk().speakers == "a b"
    table.c.register_function({"f": str})
    assert table.seat(max_round=3).talk().speakers == "a c"
    assert said(table.result)[-1] == "Error: Function unknown not found."


class Overriding(GroupChat):
    def select_speaker(self, last_speaker, selector):
        return self.agents[3] if len(self.messages) == 1 else super().select_speaker(last_speaker, selector)


class OverridingLater(GroupChat):
    async def a_select_speaker(self, last_speaker, selector):
        return self.agents[3] if len(self.messages) == 1 else await super().a_select_speaker(last_speaker, selector)


class Early(GroupChat):
    def select_speaker(self, last_speaker, selector):
        selector.update_system_message(self.select_speaker_msg(self.agents))
        _, name = selector.generate_oai_reply([*self.messages, {"role": "system", "content": "Who?"}])
        return self.agent_by_name(name)


@pytest.mark.parametrize(("kind", "chair"), [(Overriding, "b"), (OverridingLater, "b"), (Early, "cb")])
def test_selection_can_be_overridden(table, kind, chair):
    assert table.seat("auto", kind=kind, chair=chair, max_round=3).talk().speakers == "c b"


@pytest.mark.parametrize("name", ["select_speaker_msg", "select_speaker_prompt", "_participant_roles"])
def test_the_selectors_words_can_be_overridden(server, table, name):
    kind = type("Worded", (GroupChat,), {name: lambda self, agents=None: "my own words"})
    table.seat("auto", kind=kind, chair="b", max_round=2).talk()
    assert "my own words" in server.prompt("chair")


@pytest.mark.parametrize("method", ["manual", "random"])
def test_picking_can_be_overridden(table, method):
    kind = type("Last", (GroupChat,), {f"{method}_select_speaker": lambda self, agents=None: agents[-1]})
    assert table.seat(method, kind=kind, max_round=3).talk().speakers == "c c"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("weather_reporter", {"Weather_reporter": 1}),
        ("**Weather reporter**, or Weather\\_reporter.", {"Weather_reporter": 2}),
        ("Senior Coder", {"Senior Coder": 1}),
        ("Coders and decoder", {}),
        ("'C++' then Coder", {"C++": 1, "Coder": 1}),
        ("__Coder__", {"Coder": 1}),
        ("Coder_2", {}),
        ("下一位是Coder。", {"Coder": 1}),
        ("请程序员发言", {"程序员": 1}),
    ],
)
def test_mentions(text, found):
    agents = [proxy(name) for name in ("Weather_reporter", "Coder", "Senior Coder", "C++", "程序员")]
    assert GroupChat(agents)._mentioned_agents(text, agents) == found


@pytest.mark.parametrize(
    ("turns", "situation", "order"),
    [
        ([("c", "Done.")], "c has just spoken", ["a", "b", "user"]),
        ([("a", "Done."), ("c", "Done.")], "c has just spoken", ["b", "a", "user"]),
        ([("c", "I am done. Over to the painter.")], "c has just spoken", ["b", "a", "user"]),
        ([("b", "Which day?")], "b has asked a question", ["user", "a", "c"]),
        ([("b", "Which day?"), ("user", "Monday.")], "user has answered b's question", ["b", "a", "c"]),
        ([("a", "Draft."), ("b", "Redo it."), ("a", "Redone.")], "a has just spoken", ["b", "c", "user"]),
    ],
)
def test_the_selector_is_told_where_the_chat_stands_and_may_choose_anyone(server, table, turns, situation, order):
    table.seat("auto", chair=['{"speaker": "same speaker"}'])
    table.b.description = "Paints."
    table.group.messages += [{"name": name, "content": text} for name, text in [("user", "task"), *turns]]
    last = table.group.agent_by_name(turns[-1][0])
    assert table.group.select_speaker(last, table.manager) is last
    question = server.asked("chair")[0]["messages"][-1]["content"]
    assert situation in question and str(order) in question
    assert question.endswith(f'{{"speaker": "{order[0]}"}}.')
