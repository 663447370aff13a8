"""`Conversation`, on both stores."""

import asyncio
import gc
import json
import os
import subprocess
import sys
import threading
from copy import deepcopy
from pathlib import Path

import openai
import pytest
from pydantic import BaseModel
from runtime.bench import book, team_with
from support import Refuse, join_threads, proxy

from tertulia import AssistantAgent, Refused, Session, Team, TertuliaError, effects, events, idempotent, needs_approval
from tertulia.errors import ConfigError
from tertulia.runtime.conversation import Conversation
from tertulia.store.limits import Limits
from tertulia.testing import Call


def echo(request):
    return request["messages"][-1]["content"]


def sh(code):
    return f"```sh\n{code}\n```"


def coder(config):
    return lambda: Team(proxy(code_execution_config={}), AssistantAgent("bot", llm_config=config))


def add(item: str, session: Session) -> str:
    session.state.setdefault("cart", []).append(item)
    session.user_state.setdefault("seen", []).append(item)
    return f"{session.user} {session.roles}: {session.state['cart']} of {session.user_state['seen']}"


def test_state_is_a_conversations_and_user_state_a_users(url, server, call):
    def shop(session: Session):
        built_with.append(deepcopy(session.state))
        return team_with(config, add)

    def buy(chat, item):
        server.model("bot", Call("add", item=item), echo)
        return call(chat.ask, item).text

    config, built_with = server.model("bot"), []
    first = Conversation(shop, url, user="ana", roles=["vip"])
    assert buy(first, "hat") == "ana ('vip',): ['hat'] of ['hat']"
    assert buy(Conversation(shop, url, first.id), "shoe") == "ana (): ['hat', 'shoe'] of ['hat', 'shoe']"
    assert built_with[-1] == {"cart": ["hat"]} and first.state == {"cart": ["hat", "shoe"]}
    assert buy(Conversation(shop, url, user="ana"), "tie") == "ana (): ['tie'] of ['hat', 'shoe', 'tie']"
    assert buy(Conversation(shop, url, user="ben"), "cap") == "ben (): ['cap'] of ['cap']"
    with pytest.raises(TertuliaError, match="no such conversation"):
        Conversation(shop, url, first.id, "ben")


def test_a_hooks_change_is_made_once_however_often_the_turn_is_replayed(url, server):
    def team():
        def count(messages):
            for state in (Session.current().state, Session.current().user_state):
                state["n"] = state.get("n", 0) + 1
            return messages

        made = team_with(config, bump, book)
        made.lead.register_hook("process_all_messages_before_reply", count)
        return made

    def bump(session: Session) -> str:
        session.state["n"] += 10
        session.user_state["n"] += 10
        return f"{session.state['n']} {session.user_state['n']}"

    config = server.model("bot", Call("bump"), Call("book"), Call("book"), Call("bump"), echo)
    chat = Conversation(team, url)
    assert [chat.ask(text).text for text in ("Go", "yes", "yes")][-1] == "24 24"
    assert chat.state == {"n": 25}


def test_two_conversations_of_a_user_both_keep_their_additions(url, server):
    both_read = threading.Barrier(2)

    def note(item: str, session: Session) -> str:
        both_read.wait(30)
        return add(item, session)

    config = server.model("bot", then=lambda r: "Ok" if len(r["messages"]) > 2 else Call("note", item=echo(r)))
    chats = [Conversation(lambda: team_with(config, note), url) for _ in range(2)]

    async def at_once():
        await asyncio.gather(*(chat.a_ask(item) for chat, item in zip(chats, "ab", strict=True)))

    asyncio.run(at_once())
    server.model("bot", Call("add", item="c"), echo)
    assert (
        Conversation(lambda: team_with(config, add), url).ask("c").text.endswith(("['a', 'b', 'c']", "['b', 'a', 'c']"))
    )


@pytest.mark.parametrize(("value", "problem"), [({1, 2}, "holds a set"), ({5: "x"}, "has a key of type int")])
def test_state_that_is_not_json_is_named_and_the_call_is_remembered(server, value, problem):
    def keep(session: Session) -> str:
        session.state.update(good=1, bad=value)
        return "kept it"

    config = server.model("bot", Call("keep"), "Fine.")
    chat = Conversation(lambda: team_with(config, keep))
    with pytest.raises(ConfigError, match=rf"session.state\['bad'\] {problem}"):
        chat.ask("Go")
    chat.ask("And?")
    assert chat.state == {"good": 1} and "kept it" in server.prompt("bot")


def test_a_question_waits_and_meets_only_its_own_answer(url, server, call, typed):
    config = server.model("bot", Call("book"), Call("book"), "Done.")
    chat = Conversation(lambda: team_with(config, book), url)
    asked = call(chat.ask, "Book")
    assert (asked.status, asked.turn, asked.text, asked.approval) == ("waiting", 1, "book({})", True)
    assert call(chat.ask, "yes", reply_to=1).turn == 2
    with pytest.raises(TertuliaError, match="Turn 1 has no question waiting"):
        call(chat.ask, "yes", reply_to=1)
    assert call(Conversation(chat._engine.factory, url, chat.id).resume).turn == 2
    assert chat.withdraw().stop_reason == "cancelled" and chat.withdraw() is None and not typed.prompts
    call(chat.ask, "Well?")
    assert server.prompt("bot").count("booked") == 1 and "Not run" in server.prompt("bot")


def test_a_program_decides_for_a_role(url, server, call):
    @needs_approval(by="manager")
    def refund(euros: int, session: Session) -> str:
        return f"{euros} to {session.user}"

    config = server.model("bot", Call("refund", euros=500), Call("refund", euros=50), echo)
    chat = Conversation(lambda: team_with(config, refund), url, user="ana")
    assert "500" not in call(chat.ask, "Refund").text
    with pytest.raises(TertuliaError, match="waits for a decision by: manager"):
        call(chat.ask, "yes")
    (first,) = chat.approvals
    assert (first["text"], first.owner, first.role) == ('refund({"euros": 500})', "ana", "manager")
    assert call(chat.approve, first.id, False, "yes").status == "waiting"
    with pytest.raises(TertuliaError, match="decided or withdrawn already"):
        call(chat.approve, first.id)
    assert call(chat.approve, chat.approvals[0].id).text == "50 to ana" and "500 to" not in server.prompt("bot")


def test_a_retry_goes_on_from_where_the_turn_failed(url, server, call):
    server.model("backup", Call("add", item="hat"), Refuse(500), Refuse(500))
    entries = [server.model(name, max_retries=0) for name in ("main", "backup")]
    server.model("main", Refuse(503), Refuse(503), Refuse(503), echo)
    chat = Conversation(lambda: team_with({"config_list": entries}, add), url)
    with pytest.raises(openai.APIError) as failure:
        call(chat.ask, "A hat")
    assert (failure.value.answer.status, failure.value.answer.turn) == ("failed", 1)
    with pytest.raises(openai.APIError):
        call(chat.retry)
    assert call(chat.retry).text == "user (): ['hat'] of ['hat']"
    assert server.prompt("main").count("A hat") == 1 and len(server.requests) == 7
    assert [message.get("status", "said") for message in chat.messages] == ["said", "failed", "failed", "done"]
    with pytest.raises(TertuliaError, match="nothing to retry"):
        call(chat.retry)


def test_a_failed_turn_keeps_an_idempotent_call_and_the_functions_changes_are_stored(server):
    def team(session: Session):
        session.user_state["turns"] = session.user_state.get("turns", 0) + 1
        seen.append(session.user_state["turns"])
        return team_with(config, idempotent(put))

    def put(item: str, session: Session) -> str:
        return add(item, session)

    seen, config = [], server.model("bot", Call("put", item="hat"), Refuse(500), then="Ok.", max_retries=0)
    chat = Conversation(team)
    with pytest.raises(openai.APIError):
        chat.ask("A hat")
    chat.ask("Hello"), chat.ask("Hello")
    assert chat.state == {"cart": ["hat"]} and "['hat']" in server.prompt("bot") and seen[-1] == 2


def test_a_retry_makes_again_an_effect_that_raised(server):
    async def flaky():
        tries.append(None)
        return {"content": f"try {len(tries)}" if len(tries) > 1 else 1 / 0}

    async def reply(*_, **__):
        result = await effects.perform(effects.Effect("tool", "bot", {"name": "remote", "arguments": "{}"}), flaky)
        return True, result["content"]

    def team():
        made = team_with(False)
        made.lead.register_reply([type(made.user), None], reply)
        return made

    tries, chat = [], Conversation(team)
    with pytest.raises(ZeroDivisionError) as failure:
        chat.ask("Go")
    assert failure.value.answer.unfinished == ["remote"] and chat.retry().text == "try 2"


def test_a_failure_after_a_correction_keeps_the_request(url, server):
    config = server.model("bot", Call("book"), Refuse(500), "Right.", max_retries=0)
    chat = Conversation(lambda: team_with(config, book), url)
    chat.ask("Two nights in Porto")
    with pytest.raises(openai.APIError):
        chat.ask("make it three")
    chat.ask("Hello?")
    assert [server.prompt("bot").count(text) for text in ("Two nights in Porto", "make it three")] == [1, 1]


def test_a_fork_has_its_turns_history_state_and_files_and_outlives_its_parent(url, server):
    def team():
        made = coder(config)()
        made.user.register_for_execution()(made.lead.register_for_llm(description="Add.")(add))
        return made

    def paint(chat, colour):
        server.model("bot", Call("add", item=colour), sh(f"echo {colour} >> paint.txt"), f"Painted {colour}.")
        return chat.ask(f"Paint it {colour}")

    config = server.model("bot")
    parent = Conversation(team, url)
    first, _ = paint(parent, "red"), paint(parent, "blue")
    child = parent.fork(turn=1)
    assert parent.read_file(first.files[0], turn=1) == b"red\n" and parent.fork(0).messages == []
    parent.delete()
    assert paint(child, "green").turn == 2 and "blue" not in server.prompt("bot").replace("'blue', 'green'", "")
    grandchild = child.fork()
    child.delete()
    assert Path(paint(grandchild, "pink").files[0]).read_text() == "red\ngreen\npink\n"
    assert grandchild.state == {"cart": ["red", "green", "pink"]} and "Painted red." in server.prompt("bot")
    assert [grandchild.read_file("paint.txt", turn).count(b"\n") for turn in (1, 2, 3)] == [1, 2, 3]
    assert [message["turn"] for message in grandchild.messages] == [1, 1, 2, 2, 3, 3]
    with pytest.raises(TertuliaError, match="no such turn"):
        grandchild.fork(4)


def test_a_fork_inherits_no_question(url, server):
    config = server.model("bot", Call("add", item="hat"), Call("book"), "Fork.", "Parent.")
    parent = Conversation(lambda: team_with(config, add, book), url)
    parent.ask("Go")
    child = parent.fork()
    assert (
        child.ask("yes").text == "Fork." and "booked" not in server.prompt("bot") and "['hat']" in server.prompt("bot")
    )
    assert parent.ask("yes").text == "Parent." and "booked" in server.prompt("bot")
    assert child.state == parent.state == {"cart": ["hat"]}


def test_attached_files_are_copies_that_the_agents_are_told_of(url, server, call):
    Path("sales.csv").write_text("item,sold\nhat,3\n")
    config = server.model("bot", sh("echo shoe,4 >> sales.csv"), "Added.", sh("wc -l < sales.csv"), echo)
    chat = Conversation(coder(config), url, limits=Limits(file_bytes=1000))
    call(chat.ask, "Add shoes", files=["sales.csv"])
    assert "item,sold" in server.prompt("bot", 0) and chat.read_file("sales.csv").endswith(b"shoe,4\n")
    assert "\n2\n" in call(chat.ask, "Start again", files="sales.csv").text
    Path("big.bin").write_bytes(bytes(1001))
    for files, reason in (("big.bin", "at most 1,000 bytes"), (["sales.csv", "absent.csv"], "absent.csv")):
        with pytest.raises(TertuliaError, match=reason):
            call(chat.ask, "More", files=files)
    assert [message.get("files") for message in chat.messages[::2]] == [["sales.csv"]] * 2


def test_a_stream_shows_words_and_calls_once_and_closing_it_stops_the_turn(server):
    async def hang() -> str:
        await asyncio.Event().wait()

    def shown(stream):
        *before, answer = stream
        words = "".join(event.text for event in before if isinstance(event, events.Token))
        return words, [(e.name, e.status) for e in before if isinstance(e, events.CallStatus)], answer.status

    config = server.model("bot", Call("add", item="SECRET"), Call("book"), "All done. TERMINATE", Call("hang"), "Yes.")
    chat = Conversation(lambda: team_with(config, add, book, hang))
    assert shown(chat.stream("Go")) == ("", [("add", "running"), ("add", "done")], "waiting")
    assert shown(chat.stream("yes")) == ("All done.", [("book", "running"), ("book", "done")], "done")
    stream = chat.stream("Hang")
    next(stream)
    stream.close()
    assert chat.messages[-1]["stop_reason"] == "cancelled" and chat.ask("There?").text == "Yes."


def test_checks_and_typed_answers(url, server, call):
    class Ticket(BaseModel):
        topic: str

    def check(text):
        if "bomb" in text:
            raise Refused("Not here.")
        return f"<{text.replace('4111', '****')}>"

    config = server.model("bot", Call("book"), '{"topic": "card"}')
    chat = Conversation(lambda: team_with(config, book, check_input=check, output=Ticket), url)
    refused = call(chat.ask, "a bomb")
    assert (refused.text, refused.stop_reason, refused.turn, chat.messages) == ("Not here.", "refused", None, [])
    call(chat.ask, "Card 4111")
    assert call(chat.ask, "yes").value == Ticket(topic="card") and "booked" in server.prompt("bot")
    assert chat.messages[0]["content"] == "<Card ****>" and "<<" not in server.prompt("bot")
    assert chat.messages[-1]["value"] == {"topic": "card"}


def test_a_sync_turn_stays_on_the_callers_thread_and_ctrl_c_keeps_what_ran(server):
    def where() -> str:
        return f"thread {threading.get_ident()}"

    def interrupted() -> str:
        raise KeyboardInterrupt

    config = server.model("bot", [Call("where"), Call("interrupted"), Call("where")], "Here.")
    chat = Conversation(lambda: team_with(config, where, interrupted))
    with pytest.raises(KeyboardInterrupt) as stop:
        chat.ask("Go")
    assert (stop.value.answer.stop_reason, stop.value.answer.unfinished) == ("cancelled", ["interrupted"])

    async def in_a_notebook():
        return chat.ask("Well?").text

    assert asyncio.run(in_a_notebook()) == "Here."
    results = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    assert results[0] == where() and "may or may not" in results[1] and results[2].startswith("Not run")


def test_a_turn_that_a_crash_left_is_finished_first(url, server):
    script = f"""
import os
from runtime.test_conversation import *
def crash() -> str:
    os._exit(0)
chat = Conversation(lambda: team_with({server.model("bot")!r}, add, crash), {url!r})
print(chat.id, flush=True)
chat.ask("Go")
"""
    config = server.model("bot", Call("add", item="hat"), Call("crash"), "Recovered.", "Next.")
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    id = subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip()
    chat = Conversation(lambda: team_with(config, add), url, id)
    assert chat.ask("Hello?").text == "Next." and chat.state == {"cart": ["hat"]}
    assert chat.messages[1]["text"] == "Recovered." and "may or may not" in server.prompt("bot")


def test_what_cannot_work_is_refused_with_the_fix(server):
    team = team_with(server.model("bot", then="Hi."))
    with pytest.raises(ConfigError, match="a function that returns a Team"):
        Conversation(team)
    with pytest.raises(ConfigError, match="pass store="):
        Conversation(lambda: team, id="abc")
    with pytest.raises(ConfigError, match="built once and shared"):
        for text in ("ANA", "ben"):
            Conversation(lambda: team).ask(text)
    assert not any("ANA" in (sent := json.dumps(request)) and "ben" in sent for request in server.requests)


def test_a_temporary_store_lasts_as_long_as_its_answers(server):
    answer = Conversation(coder(server.model("bot", sh("echo hi > a.txt"), "Made."))).ask("Go")
    gc.collect()
    file = Path(answer.files[0])
    assert file.read_text() == "hi\n"
    del answer
    gc.collect()
    join_threads("tertulia-closer")
    assert not file.parents[2].exists()
