import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import openai
import pytest
from support import Refuse, Unfinished

from tertulia.testing import Call


def held(reply):
    """A model reply that comes only once the gate is set."""
    gate = threading.Event()
    return gate, lambda request: gate.wait(120) and reply


def test_a_conversation_goes_on_and_keeps_any_text(serve, server):
    ana = serve("plain")
    server.model("bot", "Hello, Ana.\nTERMINATE", "NUL \0 and \U0001f600")
    chat = ana.start()
    first = ana.say(chat, "I am Ana \0").json()
    assert (first["status"], first["text"], first["stop_reason"], first["files"]) == (
        "done",
        "Hello, Ana.",
        "terminated",
        [],
    )
    assert first["cost"]["usage_including_cached_inference"]["bot"]["total_tokens"] == 110
    assert ana.say(chat, "Who am I?").json()["text"] == "NUL \0 and \U0001f600"
    assert server.prompt("bot") == "SECRET-PROMPT\nI am Ana \0\nHello, Ana.\nTERMINATE\nWho am I?"
    whole = ana.get(chat).json()
    assert (whole["title"], whole["status"]) == ("I am Ana \0", "idle")
    assert [(m["role"], m["turn"]) for m in whole["messages"]] == [
        (r, n) for n in (1, 2) for r in ("user", "assistant")
    ]
    assert whole["last_event_id"] == ana.events(chat)[-1]["id"]


def test_lists_are_paged_and_conversations_private(serve, deployment):
    ana, ben, operator = serve("plain"), deployment.client(), deployment.client("operator")
    chats, seen, cursor = [ana.start() for _ in range(5)], [], ""
    while cursor is not None:
        page = ana.get("/conversations", params={"limit": 2, "cursor": cursor}).json()
        seen, cursor = seen + [f"/conversations/{c['id']}" for c in page["conversations"]], page["next_cursor"]
    assert seen == chats[::-1]
    assert ben.get("/conversations").json()["conversations"] == []
    chat = chats[0]
    tries = [ben.get(chat + rest) for rest in ("", "/events", "/files", "/files/a", "/turns/1")]
    assert {r.status_code for r in (*tries, ben.say(chat, "hi"), ben.post(f"{chat}/cancel"), ben.delete(chat))} == {404}
    assert deployment.client("nobody").get(chat).status_code == 401
    assert ana.get("/team").status_code == 403
    assert (operator.get(chat).json()["owner"], operator.say(chat, "hi").status_code) == (ana.name, 403)
    assert [client.get("/me").json()["role"] for client in (ana, operator)] == ["user", "operator"]


def test_inner_talk_is_the_operators(serve, server, deployment):
    ana, operator = serve("group"), deployment.client("operator")
    server.model("guide", "SECRET-ASK", "Go to the castle. TERMINATE", "Noon. TERMINATE")
    server.model("researcher", "SECRET-NOTES")
    chat = ana.start()
    with ana.stream("GET", f"{chat}/events") as stream:
        answer, live = ana.say(chat, "Where?"), []
        for event in ana.parsed(stream.iter_lines()):
            live.append(event)
            if event["type"] == "done":
                break
    assert answer.json()["text"] == "Go to the castle."
    assert [event["type"] for event in live] == ["message", "progress", "done"]
    assert ana.events(chat, after=live[0]["id"]) == live[1:]
    assert "SECRET" not in f"{live}{answer.text}{ana.get(chat).text}"
    inner = operator.events(chat)
    assert [e["content"] for e in inner if e["type"] == "inner"][1:3] == ["SECRET-ASK", "SECRET-NOTES"]
    assert [e["agent"] for e in inner if e["type"] == "speaker"] == ["guide", "researcher", "guide"]
    edges = operator.get("/team").json()["edges"]
    assert ["user", "guide"] in edges and ["guide", "researcher"] in edges and ["user", "researcher"] not in edges
    assert ana.say(chat, "When?").json()["text"] == "Noon."
    assert "SECRET-NOTES" in server.prompt("guide")


def test_a_direct_answer_streams_without_its_terminate(serve, server):
    ana = serve("plain")
    server.model("bot", reply := Unfinished("The *TERM* ends. TERMINATE"))
    chat, tokens = ana.start(), []
    with ana.stream("GET", f"{chat}/events") as stream:
        ana.say(chat, "Go", wait=False)
        for event in ana.parsed(stream.iter_lines()):
            tokens += [event["text"]] if event["type"] == "token" else []
            if "ends." in "".join(tokens):  # a listener is sent no tokens of a turn that it knows to have ended
                reply.finish.set()
            if event["type"] == "done":
                break
    assert server.requests[0]["stream"] and "".join(tokens) == "The *TERM* ends."


def test_one_turn_at_a_time_and_a_retry_joins_it(serve, server, deployment):
    ana, (gate, reply) = serve("plain"), held("Once.")
    server.model("bot", reply)
    chat = ana.start()
    headers = {**ana.headers, "Content-Type": "application/json", "Idempotency-Key": "k"}
    with closing(HTTPConnection(ana.base_url.host, ana.base_url.port)) as impatient:
        impatient.request("POST", f"{chat}/messages", '{"content": "Go"}', headers)
        deployment.until(lambda: server.requests)
    assert (ana.say(chat, "Other").status_code, ana.say(chat, "Other", "k").status_code) == (409, 422)
    assert ana.get(f"{chat}/turns/1").json() == {"status": "running", "turn": 1}
    with ThreadPoolExecutor() as pool:
        retries = [pool.submit(ana.say, chat, "Go", "k") for _ in range(3)]
        gate.set()
    assert [retry.result().json()["text"] for retry in retries] == ["Once."] * 3
    assert len(server.requests) == 1


def test_cancel_stops_a_slow_tool_and_the_conversation_goes_on(serve, server, deployment):
    ana = serve("with_tools")
    server.model("bot", Call("work", label="slow", seconds=3600), "Still here.")
    chat = ana.start()
    assert ana.say(chat, "Go", wait=False).status_code == 202
    deployment.until(lambda: deployment.deeds)
    assert ana.post(f"{chat}/cancel").json()["stop_reason"] == "cancelled"
    assert ana.post(f"{chat}/cancel").json() == {"status": "idle"}
    assert ana.say(chat, "Hello?").json()["text"] == "Still here."
    assert deployment.deeds == ["began slow"]


def test_approval_waits_and_the_replay_repeats_nothing(serve, server, deployment):
    ana = serve("with_tools")
    server.model("bot", Call("work", label="a"), [Call("book", nights=2), Call("book", nights=9)], "Booked.")
    chat = ana.start()
    asked = ana.say(chat, "Book").json()
    assert [step["name"] for step in asked.pop("steps")] == ["work"]
    assert asked == {"status": "waiting", "turn": 1, "text": 'book({"nights": 2})', "approval": True}
    assert ana.get(chat).json()["status"] == "waiting"
    assert ana.say(chat, "yes").json()["text"] == 'book({"nights": 9})'
    done = ana.say(chat, "too long").json()
    assert (done["text"], done["cost"]["usage_excluding_cached_inference"]["bot"]["total_tokens"]) == ("Booked.", 330)
    assert deployment.deeds == ["began a", "ended a", "booked 2"] and "too long" in server.prompt("bot")
    kinds = [event["type"] for event in deployment.client("operator").events(chat)]
    assert [kinds.count(kind) for kind in ("model", "tool", "inner", "waiting")] == [3, 2, 6, 2]
    assert "SECRET" not in str(ana.events(chat))


def test_code_waits_for_enter_and_can_be_withdrawn(serve, server):
    ana, code = serve("supervised"), "```python\nopen('{}.txt', 'w').write('x')\n```"
    server.model("bot", code.format("no"), code.format("yes"), "Made it.")
    chat = ana.start()
    assert ana.say(chat, "Go").json()["text"] == code.format("no")
    assert ana.post(f"{chat}/cancel").json()["stop_reason"] == "cancelled"
    assert ana.say(chat, "").status_code == 422
    assert ana.say(chat, "Again").json()["approval"] is False
    assert ana.say(chat, "").json()["files"] == ["yes.txt"]
    assert ana.get(f"{chat}/files").json() == {"files": [{"path": "yes.txt", "size": 1}]}


def test_files_are_inert_stay_inside_and_go_with_the_conversation(serve, server, deployment):
    ana = serve("coding")
    code = f"""import os
os.mkdir('out'); open('out/é a.html', 'w').write('<script>1</script>'); open('p.png', 'w').write('png')
os.symlink('{deployment.home}/scene.json', 'link'); os.symlink('{deployment.home}', 'folder')"""
    server.model("bot", f"```python\n{code}\n```", "Done.")
    chat = ana.start()
    assert sorted(ana.say(chat, "Go").json()["files"]) == ["out/é a.html", "p.png"]
    page = ana.get(f"{chat}/files/out/é a.html")
    assert (page.text, page.headers["content-type"]) == ("<script>1</script>", "application/octet-stream")
    assert (
        page.headers["content-disposition"].startswith("attachment")
        and "sandbox" in page.headers["content-security-policy"]
    )
    assert ana.get(f"{chat}/files/p.png").headers["content-type"] == "image/png"
    for path in ("link", "folder/scene.json", "%2e%2e/%2e%2e/%2e%2e/scene.json", "out", "a%00", "/p.png"):
        assert ana.get(f"{chat}/files/{path}").status_code == 404
    assert ana.delete(chat).status_code == 204 and ana.get(chat).status_code == 404
    assert not list(deployment.home.rglob(chat.split("/")[-1])) and (deployment.home / "scene.json").exists()
    assert not (deployment.home / "elsewhere").exists()


def test_deleting_ends_a_running_turn_and_its_stream(serve, server, deployment):
    ana, (gate, reply) = serve("plain"), held("Late.")
    server.model("bot", reply)
    chat = ana.start()
    with ThreadPoolExecutor() as pool, ana.stream("GET", f"{chat}/events") as stream:
        waiting = pool.submit(ana.say, chat, "Go")
        deployment.until(lambda: server.requests)
        assert ana.delete(chat).status_code == 204
        assert "done" not in stream.read().decode() and waiting.result().status_code == 404
    gate.set()


def test_failures_are_clear_private_and_passing(serve, server, deployment):
    ana = serve("with_tools")
    mistakes = [Call("crash", meant=True), Call("crash", wrong=1), Call("crash", meant="perhaps"), Call("absent")]
    crashes = Call("crash", hard=True), Call("crash")
    server.model("bot", Refuse(500, "SECRET sk-canary-0123456789"), *crashes, mistakes, "Sorry.")
    chat = ana.start()
    failed = [ana.say(chat, "first")]
    assert (failed[0].status_code, failed[0].json()["cause"]) == (502, "model")
    assert ana.say(chat, "second").json()["text"] == "Sorry."
    told = server.prompt("bot")
    assert "first" not in told and "division" not in told and told.count("Error: ") == 6 and "Try Porto" in told
    assert "SECRET" not in f"{[r.text for r in failed]}{ana.events(chat)}{ana.get(chat).text}"
    inner = str(deployment.client("operator").events(chat))
    assert "SECRET-EXIT" in inner and "division by zero" in inner and "sk-canary" not in inner


def test_a_shelf_is_one_users_across_conversations(serve, server, deployment):
    ana, ben = serve("with_tools"), deployment.client()
    for client, fact, known in ((ana, "a", "a"), (ben, "b", "b"), (ana, "c", "a,c")):
        server.model("bot", Call("remember", fact=fact), lambda request: request["messages"][-1]["content"])
        assert client.say(client.start(), "Go").json()["text"] == known


def test_bad_requests_get_a_reason(serve):
    ana = serve("plain")
    chat = ana.start()
    assert "1,000,000 bytes" in ana.say(chat, "x" * 1_000_001).json()["detail"]
    chunked = ana.post(
        f"{chat}/messages", content=iter([b" " * 600_000] * 2), headers={"Content-Type": "application/json"}
    )
    assert chunked.status_code == 413
    assert "body.content" in ana.post(f"{chat}/messages", json={"text": "hi"}).json()["detail"]
    assert "Content-Type" in ana.post(f"{chat}/messages", data={"content": "hi"}).json()["detail"]
    assert [ana.get(p).status_code for p in ("/conversations/%00", f"{chat}/turns/9", "/conversations?cursor=x")] == [
        404,
        404,
        422,
    ]


def test_health_metrics_and_reference_need_no_key(serve, server, deployment):
    ana, nobody = serve("plain"), deployment.client("nobody")
    server.model("bot", "Hi.")
    ana.say(ana.start(), "Go")
    assert nobody.get("/healthz").json() == {"status": "ok"}
    assert "tertulia_turns_running 0.0" in nobody.get("/metrics").text
    declared = nobody.get("/openapi.json").json()["paths"]["/conversations/{id}/messages"]["post"]["responses"]
    assert set(declared) == {"200", "202", "4XX", "5XX"} and "Problem" in str(declared["4XX"])
    assert "/v1/models" in nobody.get("/openapi.json").json()["paths"]
    reference = nobody.get("/docs")
    assert reference.is_success and "script-src 'self'" in reference.headers["content-security-policy"]


def sdk(client):
    return openai.OpenAI(base_url=f"{client.base_url}/v1", api_key=f"key-{client.name}")


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_sdk_talks_to_a_group(serve, server, stream):
    ana = serve("group")
    server.model("guide", "SECRET-ASK", "The castle. TERMINATE", "At noon. TERMINATE", "At dusk. TERMINATE")
    server.model("researcher", "SECRET-NOTES")

    def ask(*texts):
        messages = [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)]
        reply = sdk(ana).chat.completions.create(model="any", messages=messages, stream=stream)
        return "".join(c.choices[0].delta.content or "" for c in reply) if stream else reply.choices[0].message.content

    assert [model.id for model in sdk(ana).models.list()] == ["team"]
    assert ask("Where?") == "The castle."
    assert ask("Where?", "The castle.", "When?") == "At noon." and "SECRET-NOTES" in server.prompt("guide")
    assert ask("Where?", "The beach.", "When?") == "At dusk."
    assert server.prompt("guide") == "SECRET-PROMPT\nWhere?\nThe beach.\nWhen?"
    with pytest.raises(openai.APIError, match="The model did not answer"):
        ask("Again?")
    assert len(server.asked("guide")) == 5


def test_the_openai_sdk_streams_a_direct_answer(serve, server, deployment):
    ana = serve("plain")
    server.model("bot", "One two three. TERMINATE")
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Count"}]},
    ]
    options = {"model": "team", "messages": messages, "extra_headers": {"Idempotency-Key": "k"}}
    *chunks, last = sdk(ana).chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "One two three."
    assert last.usage.total_tokens == 110 and server.prompt("bot") == "SECRET-PROMPT\nBe brief.\n\nCount"
    assert sdk(ana).chat.completions.create(**options).choices[0].message.content == "One two three."
    with pytest.raises(openai.AuthenticationError, match="Send a valid key"):
        sdk(deployment.client("nobody")).models.list()
