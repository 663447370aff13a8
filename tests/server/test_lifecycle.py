"""Sign-in, approvals, forks, uploads, caps and erasure over HTTP, on both stores, in this process."""

import json
import os
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import psycopg
import pytest
import sqlalchemy as sa
from fastapi import Header, HTTPException
from runtime.bench import book, team_with
from runtime.conftest import postgres, url  # noqa: F401
from starlette.testclient import TestClient
from support import Raw, Refuse, proxy

from tertulia import AssistantAgent, GroupChat, GroupChatManager, Refused, Session, Team, needs_approval
from tertulia.errors import ConfigError
from tertulia.models import deadline
from tertulia.server import Caller, Limits, create_app
from tertulia.store import locks, schema
from tertulia.store.database import Database
from tertulia.testing import Call

ROLES = {"maria": ["manager"], "root": ["operator"]}


def signed_in(x_user: Annotated[str, Header()] = "") -> Caller:
    if not x_user:
        raise HTTPException(401, "Who are you?")
    return Caller(x_user, ROLES.get(x_user, ()), {"plan": "gold"})


class Site(TestClient):
    def new(self, user="ana"):
        return "/conversations/" + self.post("/conversations", headers=by(user)).json()["id"]

    def say(self, chat, content, user="ana", wait=True, **more):
        return self.post(f"{chat}/messages?wait={wait}", json={"content": content, **more}, headers=by(user))

    def events(self, chat, kind, user="root"):
        lines = self.get(f"{chat}/events?follow=false", headers=by(user)).text.splitlines()
        return [
            event for line in lines if line.startswith("data: ") and (event := json.loads(line[6:]))["type"] == kind
        ]

    def ids(self, user="ana", **query):
        return [
            f"/conversations/{c['id']}"
            for c in self.get("/conversations", params=query, headers=by(user)).json()["conversations"]
        ]

    @property
    def service(self):
        return self.app.state.service


def by(user):
    return {"X-User": user}


@pytest.fixture
def site(url):  # noqa: F811
    with ExitStack() as stack:

        def serve(team, **limits):
            app = create_app(team, url, authenticate=signed_in, limits=Limits(**limits))
            return stack.enter_context(Site(app, headers=by("ana")))

        yield serve


def sh(code):
    return f"```sh\n{code}\n```"


def coder(config):
    return lambda: Team(proxy(code_execution_config={}), AssistantAgent("bot", llm_config=config))


def until(condition):
    end = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.01)
    return found


def test_someone_else_approves_and_the_tool_still_runs_as_the_user(site, server):
    @needs_approval(by="manager", when=lambda euros: euros > 100)
    def refund(euros: int, session: Session) -> str:
        return f"{euros} to {session.user} {session.roles} {session.claims}"

    def decide(user, approval, **body):
        return api.post(f"/approvals/{approval}", json={"approve": True, **body}, headers=by(user))

    def waiting_for(user):
        return api.get("/approvals", headers=by(user)).json()["approvals"]

    api = site(lambda: team_with(server.model("bot"), refund))
    server.model("bot", Call("refund", euros=500), lambda request: request["messages"][-1]["content"])
    assert api.get("/approvals", headers=by("")).status_code == 401 and api.get("/healthz", headers=by("")).is_success
    assert api.say(chat := api.new(), "Refund").json()["by"] == "manager"
    assert api.say(chat, "yes").status_code == 409 and waiting_for("ana") == waiting_for("operator") == []
    (approval,) = waiting_for("maria")
    assert (approval["owner"], approval["text"], waiting_for("root")) == ("ana", 'refund({"euros": 500})', [approval])
    assert [decide(user, approval["id"]).status_code for user in ("ana", "ben")] == [403, 404]
    assert decide("maria", approval["id"], approve="no").status_code == 422
    decided = decide("maria", approval["id"], reason="Fair.")
    assert decided.json()["status"] == "done" and "to ana" not in decided.text
    assert api.get(chat).json()["messages"][-1]["text"] == "500 to ana () {'plan': 'gold'}"
    assert decide("root", approval["id"]).status_code == 409 and api.get(chat, headers=by("maria")).status_code == 404
    assert [(event["by"], event["reason"]) for event in api.events(chat, "decision")] == [("maria", "Fair.")]

    # A manager cannot decide on their own call, but may stop it. An operator can.
    server.model("bot", Call("refund", euros=900), Call("refund", euros=700), "Refused.")
    api.say(own := api.new("maria"), "Mine", "maria")
    assert waiting_for("maria") == [] and decide("maria", waiting_for("root")[0]["id"]).status_code == 403
    assert api.post(f"{own}/cancel", headers=by("maria")).json()["stopped_by"] == "maria" and waiting_for("root") == []
    api.say(api.new("root"), "Mine", "root")
    assert decide("root", waiting_for("root")[0]["id"], approve=False, reason="yes").is_success
    assert "700 to" not in server.prompt("bot")


def test_a_second_yes_does_not_approve_a_question_that_nobody_was_given(site, server):
    api = site(lambda: team_with(server.model("bot"), book))
    server.model("bot", Call("book"), Call("book"), "Done.")
    api.say(chat := api.new(), "Book")
    api.say(chat, "yes", wait=False)
    until(
        lambda: (
            api.ids(status="waiting") and api.get(f"{chat}/turns/2", headers=by("root")).json()["status"] == "waiting"
        )
    )
    assert "not seen" in api.say(chat, "yes").json()["detail"] and server.prompt("bot").count("booked") == 1
    assert api.events(chat, "waiting", "ana") and api.say(chat, "yes").json()["text"] == "Done."


def test_a_stopped_sync_tool_is_unknown_until_its_result_comes(site, server):
    began, release = threading.Event(), threading.Event()

    def charge() -> str:
        return "receipt 77"

    def ship(session: Session) -> str:
        began.set()
        release.wait(60)
        session.state["parcel"] = session.user_state["parcel"] = 9
        return "parcel 9"

    def show(session: Session) -> str:
        return f"{session.state} {session.user_state}"

    api = site(lambda: team_with(server.model("bot"), charge, ship, show))
    server.model("bot", [Call("charge"), Call("ship")], "Unsure.", Call("show"), "Shipped.", "Still.")
    api.say(chat := api.new(), "Buy", wait=False)
    until(lambda: began.is_set() and api.events(chat, "tool"))
    assert api.post(f"{chat}/cancel").json()["unfinished"] == ["ship"]
    api.say(chat, "Well?")
    assert "receipt 77" in server.prompt("bot") and "may or may not" in server.prompt("bot")
    release.set()
    told = until(lambda: (events := api.events(chat, "tool"))[2:] and events)
    assert [(event["name"], event["succeeded"]) for event in told] == [("charge", True), ("ship", None), ("ship", True)]
    api.say(chat, "Now?"), api.say(chat, "And now?")
    assert server.prompt("bot").count("parcel 9") == 1 and "{'parcel': 9} {'parcel': 9}" in server.prompt("bot")


@pytest.mark.parametrize("meanwhile", ["a turn", "a failure", "a wait", "a fork before", "a fork after"])
def test_a_late_change_of_state_is_merged_once(site, server, meanwhile):
    began, release = threading.Event(), threading.Event()

    def add(item: str, session: Session) -> str:
        if item == "slow":
            began.set()
            release.wait(60)
        session.state.setdefault("cart", []).append(item)
        return f"added {item}: {sorted(session.state['cart'])}"

    def fork():
        return f"/conversations/{api.post(f'{stopped}/fork').json()['id']}"

    def say(*replies, text="Go"):
        server.model("bot", *replies)
        return api.say(chat, text).json()

    api = site(lambda: team_with(server.model("bot", max_retries=0), add, book))
    server.model("bot", Call("add", item="slow"))
    api.say(chat := (stopped := api.new()), "Go", wait=False)
    began.wait(60)
    api.post(f"{chat}/cancel")
    chat = fork() if meanwhile == "a fork before" else chat
    if meanwhile != "a failure":
        say(Call("add", item="hat"), Call("book") if meanwhile == "a wait" else "Ok.")
    release.set()
    until(lambda: any(event.get("late") for event in api.events(stopped, "tool")))
    if meanwhile == "a failure":
        say(Call("add", item="hat"), Refuse(500))
    elif meanwhile == "a wait":
        say("Booked.", text="yes")
    chat = fork() if meanwhile == "a fork after" else chat
    say("Hello."), say(Call("add", item="tie"), "Ok.")
    assert "added tie: ['hat', 'slow', 'tie']" in server.prompt("bot") and server.prompt("bot").count("added slow") == 1


class OpenAIClient:
    """Sends its whole history each time."""

    def __init__(self, api, **headers):
        self.api, self.headers, self.messages = api, headers, []

    def send(self):
        return self.api.post("/v1/chat/completions", json={"messages": self.messages}, headers=self.headers)

    def say(self, text):
        self.messages.append({"role": "user", "content": text})
        if (reply := self.send()).is_success:
            self.messages.append(reply.json()["choices"][0]["message"])
        return reply


@pytest.mark.parametrize("second", [5, 5000])
def test_a_yes_sent_twice_to_a_named_conversation_approves_once(site, server, second):
    @needs_approval
    def pay(euros: int) -> str:
        return paid.append(euros) or "paid"

    paid, client = [], OpenAIClient(site(lambda: team_with(server.model("bot"), pay)), **{"X-Conversation-Id": "mine"})
    server.model("bot", Call("pay", euros=5), Call("pay", euros=second), "Done.")
    client.say("Pay"), client.say("yes")
    question = client.messages.pop()
    assert (client.send().status_code, paid) == (409, [5])
    client.messages.append(question)
    assert client.say("yes").is_success and paid == [5, second]


def test_an_exchange_goes_on_after_a_decision_and_after_failures(site, server):
    @needs_approval(by="manager")
    def refund(session: Session) -> str:
        session.state["refunded"] = True
        return "PAID"

    def check(text):
        states.append(dict(Session.current().state))
        return text

    states, api = [], site(lambda: team_with(server.model("bot", max_retries=0), refund, check_input=check))
    server.model("bot", Call("refund"), "Refunded.", Refuse(500), Call("absent"), Refuse(500), "Here.")
    client = OpenAIClient(api)
    replies = [client.say("Refund")]
    api.post(
        f"/approvals/{api.get('/approvals', headers=by('maria')).json()['approvals'][0]['id']}",
        json={"approve": True},
        headers=by("maria"),
    )
    replies += [client.say(text) for text in ("Any news?", "Hello?", "Try again")]
    assert [reply.status_code for reply in replies] == [200, 502, 502, 200] and len(api.ids()) == 1
    assert [server.prompt("bot").count(text) for text in ("PAID", "Any news?", "Hello?", "Try again")] == [1] * 4
    assert states[-1] == {"refunded": True}


def test_a_fresh_fork_can_be_followed_over_ag_ui(site, server):
    api = site(lambda: team_with(server.model("bot", "Hi.")))
    api.say(chat := api.new(), "Go")
    run = {"threadId": api.post(f"{chat}/fork").json()["id"], "runId": "1", "state": {}, "tools": [], "context": []}
    messages = [{"id": "1", "role": "assistant", "content": "Hi."}]
    assert "RUN_FINISHED" in api.post("/ag-ui", json={**run, "forwardedProps": {}, "messages": messages}).text


def test_a_stopped_group_shows_no_inner_note(site, server):
    def team():
        guide, researcher = (AssistantAgent(name, llm_config=server.model(name)) for name in ("guide", "researcher"))
        return Team(
            proxy(), GroupChatManager(GroupChat([guide, researcher], speaker_selection_method="round_robin")), guide
        )

    release = threading.Event()
    server.model("guide", "SECRET note"), server.model("researcher", lambda _: release.wait(60) and "Late.")
    api = site(team)
    api.say(chat := api.new(), "Where?", wait=False)
    until(lambda: server.asked("researcher"))
    assert api.post(f"{chat}/cancel").json()["text"] == "" and "SECRET" not in api.get(chat).text
    release.set()


def test_retry_rename_search_and_filters(site, server):
    api = site(lambda: team_with(server.model("bot", max_retries=0), book))
    server.model("bot", "Die Straße ist 100% frei.", Refuse(500), Call("book"), "Ben's.", "At last.")
    done, failed, waiting, bens = api.new(), api.new(), api.new(), api.new("ben")
    for chat, user in ((done, "ana"), (failed, "ana"), (waiting, "ana"), (bens, "ben")):
        api.say(chat, "Über Graz", user)
    fork = f"/conversations/{api.post(f'{done}/fork').json()['id']}"
    assert api.patch(done, json={"title": " My\ntrip "}).json()["title"] == "My trip"
    assert api.patch(done, json={"title": " "}).status_code == 422
    assert api.ids(search="STRASSE über") == [fork, done] and api.ids(search="TRIP") == [done]
    assert (
        api.ids(search="%") == [fork, done]
        and api.ids(search="ben") == api.ids(search="_\0") == api.ids(owner="ben") == []
    )
    assert (api.ids(failed=True), api.ids(status="waiting"), api.ids("root", owner="ben")) == (
        [failed],
        [waiting],
        [bens],
    )
    assert api.post(f"{failed}/retry").json()["text"] == "At last." and server.prompt("bot").count("Über") == 1
    assert api.ids(failed=True) == [] and api.post(f"{failed}/retry").status_code == 409
    assert [api.post(f"{done}/fork", headers=by(user)).status_code for user in ("ben", "root")] == [404, 403]


def test_uploads_are_checked_kept_once_and_given_to_code(site, server):
    api = site(
        coder(server.model("bot", sh("cat data/*.csv; ls"), "Read.", sh("ls data | wc -l"), "None.")),
        file_bytes=3_000_000,
    )
    chat, other, big = api.new(), api.new(), os.urandom(2_000_000)
    assert api.put(f"{chat}/files/data/é.csv", content=b"hat,3").json() == {"path": "data/é.csv", "size": 5}
    assert all(api.put(f"{one}/files/big.bin", content=big).is_success for one in (chat, other))
    with api.service.database.engine.connect() as db:
        assert db.scalar(sa.select(sa.func.count()).select_from(schema.contents)) == 2
    tries = {
        "again.bin": big,
        "huge.bin": iter([big, big]),
        "a/%2e%2e/%2e%2e/b": b"",
        ".env": b"",
        "data": b"",
        "big.bin/a": b"",
    }
    assert [api.put(f"{chat}/files/{path}", content=body).status_code for path, body in tries.items()] == [
        413,
        413,
        *[422] * 4,
    ]
    assert [api.put(f"{chat}/files/a", headers=by(user)).status_code for user in ("ben", "root")] == [404, 403]
    api.say(chat, "Read it")
    assert "hat,3big.bin" in server.prompt("bot") and "data/é.csv (5 bytes)" in server.prompt("bot", 0)
    assert api.delete(f"{chat}/files/data/é.csv").status_code == 204 and api.delete(other).status_code == 204
    api.say(chat, "And now?")
    assert "Code output: \n0" in server.prompt("bot") and api.get(f"{chat}/files/big.bin").content == big
    assert [api.get(f"{chat}/files/data/é.csv", params=query).status_code for query in ({}, {"turn": 1})] == [404, 200]


def test_the_folder_is_capped_and_a_file_that_outgrows_it_keeps_its_last_version(site, server):
    grow = "seq 5000 >> log.txt; seq 9000 > new.txt; mkdir -p $(python -c \"print('a/' * 1200)\"); echo hi > small.txt"
    api = site(
        coder(server.model("bot", sh("seq 3 > log.txt"), "One.", sh(grow), "Two.", sh("ls; cat log.txt"), "Three.")),
        file_bytes=1000,
    )
    api.say(chat := api.new(), "One")
    assert api.say(chat, "Two").json()["files"] == ["small.txt"] and "Not kept" in server.prompt("bot")
    assert api.get(f"{chat}/files/log.txt").text == "1\n2\n3\n"
    api.say(chat, "Three")
    assert "a\nlog.txt\nsmall.txt\n" in server.prompt("bot") and server.prompt("bot").count("\n1\n2\n3\n") == 1


def test_deleting_erases_every_trace_but_what_a_fork_has(site, server):
    def everything():
        if api.service.database.path:
            return b"".join(
                path.read_bytes()
                for path in Path.cwd().rglob("*")
                if path.is_file() and ".tertulia-env" not in str(path)
            )
        with api.service.database.engine.connect() as db:
            return repr([db.execute(table.select()).all() for table in schema.metadata.sorted_tables]).encode()

    api = site(coder(server.model("bot", "Kept.", sh("echo CANARY-FILE > a.txt"), "CANARY-ANSWER")))
    api.say(chat := api.new(), "SHARED-TEXT"), api.say(chat, "CANARY-QUESTION")
    fork = f"/conversations/{api.post(f'{chat}/fork', json={'turn': 1}).json()['id']}"
    assert b"CANARY-FILE" in everything()
    folder = api.service.engine.workspaces.root / chat.rpartition("/")[2]
    folder.mkdir(exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("deep", dir_fd=descriptor)
        parent, descriptor = descriptor, os.open("deep", os.O_RDONLY, dir_fd=descriptor)
        os.close(parent)
    os.close(descriptor)
    assert api.delete(chat).status_code == 204 and not folder.exists()
    assert b"canary" not in everything().lower() and api.get(fork).json()["messages"][0]["content"] == "SHARED-TEXT"
    assert api.delete(fork).status_code == 204 and b"shared-text" not in everything().lower()


def test_input_is_checked_before_it_is_stored_on_both_doors(site, server):
    def check(text):
        if "bomb" in text:
            raise Refused("Not here.")
        return 1 / 0 if "crash" in text else text.replace("4111", "****")

    def complete(*texts):
        messages = [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)]
        return api.post("/v1/chat/completions", json={"messages": messages})

    api = site(lambda: team_with(server.model("bot", then="Ok."), check_input=check))
    chat = api.new()
    assert [api.say(chat, text).status_code for text in ("a bomb", "crash", "Card 4111")] == [422, 503, 200]
    assert [message.get("content") for message in api.get(chat).json()["messages"]] == ["Card ****", None]
    assert complete("a bomb", "Sure.", "Go on").status_code == 422
    ids = {
        complete(*texts).headers["X-Conversation-Id"]
        for texts in (["4111", "A", "4111"], ["4111", "A", "4111", "Ok.", "B"])
    }
    assert len(ids) == 1 and "4111" not in json.dumps([request["messages"] for request in server.requests])


def test_a_message_sent_again_is_known_as_it_was_sent(site, server):
    api = site(lambda: team_with(server.model("bot"), book, check_input=lambda text: f"{text} at {time.time_ns()}"))
    server.model("bot", Call("book"), "Done.")
    chat, sends = api.new(), (("a", "Go"), ("a", "Go"), ("b", "yes"), ("b", "yes"), ("b", "no"))
    replies = [api.post(f"{chat}/messages", json={"content": t}, headers={"Idempotency-Key": k}) for k, t in sends]
    assert [reply.json().get("turn", reply.status_code) for reply in replies] == [1, 1, 2, 2, 422]


def test_an_opening_that_could_not_be_checked_at_first_is_checked_in_every_replay(site, server):
    def team(session: Session):
        if session.user == "ana" and not failed:
            raise ConnectionError(failed.append(True))
        return team_with(server.model("bot"), book, check_input=(session.user == "ana" and hide) or None)

    def hide(text):
        return text.replace("4111", "****")

    failed = []
    api = site(team)
    server.model("bot", Call("book"), "Done.")
    api.say(chat := api.new(), "Card 4111")
    assert api.say(chat, "yes").json()["text"] == "Done." and "4111" not in server.prompt("bot")


def test_an_upload_is_announced_again_after_a_turn_that_was_forgotten(site, server):
    api = site(lambda: team_with(server.model("bot", max_retries=0)))
    server.model("bot", Refuse(500), "One.", "Two.")
    api.put(f"{(chat := api.new())}/files/a.txt", content=b"hat")
    assert [api.say(chat, "Read it").status_code for _ in range(3)] == [502, 200, 200]
    assert server.prompt("bot").count("a.txt") == 1


def test_a_cut_off_answer_says_so(server):
    def cut_off(request):
        chunk = {
            "id": "c",
            "model": "bot",
            "choices": [{"index": 0, "delta": {"content": "Half a"}, "finish_reason": "length"}],
        }
        return Raw([chunk])

    with Site(
        create_app(lambda: team_with(server.model("bot", then=cut_off)), authenticate=signed_in), headers=by("ana")
    ) as api:
        assert api.say(api.new(), "Go").json()["cut_off"] is True
        reply = api.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "Go"}]})
        assert reply.json()["choices"][0]["finish_reason"] == "length"


def test_a_hung_provider_leaves_time_for_the_backup_and_alone_is_a_model_failure(server, clock):
    def team():
        made = team_with({"config_list": entries})
        made.lead.register_hook("process_all_messages_before_reply", note_when_the_turn_must_end)
        return made

    def note_when_the_turn_must_end(messages):
        ends.append(clock() + deadline.left())
        return messages

    release, ends = threading.Event(), []
    entries = [server.model("hung", then=lambda _: release.wait(60) and "Late."), server.model("backup", "Here.")]
    with Site(create_app(team, authenticate=signed_in, limits=Limits(seconds=1000)), headers=by("ana")) as api:
        api.say(chat := api.new(), "Go", wait=False)
        until(lambda: server.asked("hung"))
        clock.skip(500)
        assert api.get(f"{chat}/turns/1?wait=true").json()["text"] == "Here."

        entries.pop()
        api.say(chat := api.new(), "Go", wait=False)
        until(lambda: len(server.asked("hung")) == 2)
        clock.stop_at(ends[-1] - 0.25)
        assert api.get(f"{chat}/turns/1?wait=true").json()["cause"] == "model"
    release.set()


@pytest.mark.parametrize("shared", ["agent", "group", "messages"])
def test_a_team_that_shares_its_parts_is_refused_at_start(shared):
    def new_group(messages):
        return GroupChat([proxy("a"), proxy("b")], messages, speaker_selection_method="round_robin")

    bot, messages, group = proxy("bot"), [], new_group([])
    leads = {
        "agent": lambda: bot,
        "group": lambda: GroupChatManager(group),
        "messages": lambda: GroupChatManager(new_group(messages)),
    }
    with pytest.raises(ConfigError, match="built once and shared"):
        create_app(lambda: Team(proxy(), leads[shared]()), authenticate=signed_in)


def test_a_store_that_cannot_be_written_is_unhealthy_and_can_still_be_emptied(server):
    with Site(create_app(coder(server.model("bot")), authenticate=signed_in), headers=by("ana")) as api:
        hog = api.service.engine.workspaces.root / (chat := api.new()).rpartition("/")[2]
        hog.mkdir()

        @sa.event.listens_for(api.service.database.engine, "commit")
        def full(connection):  # as SQLite does on a full disk, until the folder is gone
            if hog.exists():
                connection.connection.rollback()
                raise sa.exc.OperationalError("COMMIT", {}, Exception("database or disk is full"))

        assert api.get("/healthz").status_code == 503
        assert api.delete(chat).status_code == 204 and api.get("/healthz").status_code == 200


def test_a_server_keeps_its_store_through_a_restart_of_postgresql(postgres, monkeypatch):  # noqa: F811
    def give_a_head_start(seconds):
        """It ends when the lock is back, however slow the machine."""
        assert seconds > 0
        with psycopg.connect(store, autocommit=True) as db:
            until(lambda: db.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND granted").fetchone())

    with closing(Database(store := postgres.new_database(), alone=True)):
        monkeypatch.setattr(locks, "_HEAD_START", 600)
        monkeypatch.setattr(locks, "time", SimpleNamespace(sleep=give_a_head_start))
        postgres.control("restart")
        with pytest.raises(ConfigError, match="already serving"):
            Database(store, alone=True)
