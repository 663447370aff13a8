"""Servers that accept a request and then mishandle it, as Ollama and llama.cpp were seen to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from providers.wires import Chat, Ollama
from support import Refuse, hearing, proxy, said, streamed_or_not

from tertulia import AssistantAgent, GroupChat, GroupChatManager, OpenAIWrapper, events
from tertulia.errors import ContextOverflow
from tertulia.models.providers import ollama

WINDOW = 600


class CuttingServer(ThreadingHTTPServer):
    """Like Ollama, it drops the oldest turns of a long request in silence. Each digit and each word is a token."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.is_loaded, self.read, self.paths = f"http://127.0.0.1:{self.server_port}", False, [], []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def answer(self, path, body):
        self.paths.append(path)
        if path == "/api/ps":
            return 200, {"models": [{"name": "m:latest", "context_length": WINDOW}] * self.is_loaded}
        self.is_loaded = True
        if path == "/api/generate":
            return 200, {"done": True}
        texts = said(body["messages"])
        while sum(len(word) if word.isdigit() else 1 for word in " ".join(texts).split()) > WINDOW:
            if path == "/api/chat" and body["truncate"] is False:
                return 400, {"error": "the input length exceeds the context length"}
            del texts[0]
        self.read = texts
        wire = Ollama() if path == "/api/chat" else Chat()
        if body.get("stream"):
            return 200, wire.stream("Read.", []).body.replace('"f"', '"fp_ollama"')
        return 200, {**wire.whole("Read.", []), "system_fingerprint": "fp_ollama"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, answer = self.server.answer(self.path, json.loads(body or "{}"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def cutting():
    with CuttingServer() as running:
        yield running
        running.shutdown()
    ollama.recognised.clear()  # a later server may get the same port
    ollama.windows.clear()


def history(turn):
    turns = [{"role": ("assistant", "user")[number % 2], "content": turn} for number in range(12)]
    return [{"role": "user", "content": "THE TASK"}, *turns]


@pytest.mark.parametrize("api_type", ["ollama", None], ids=["named", "by base_url alone"])
@pytest.mark.parametrize("turn", ["word " * 100, "123456789 " * 9], ids=["plainly too long", "longer than it looks"])
@streamed_or_not
def test_a_long_request_is_fitted_to_ollamas_window_with_its_task(cutting, call, api_type, turn, stream):
    client = OpenAIWrapper(model="m", api_type=api_type, base_url=f"{cutting.url}/v1", stream=stream)
    with hearing(events.ContextTrimmed | events.Token) as heard:
        assert call(client.create, messages=history(turn)).choices[0].message.content == "Read."
    assert cutting.read[0] == "THE TASK"
    assert "".join(getattr(event, "text", "|") for event in heard) == "Read." * stream + "|"


def test_a_task_longer_than_the_window_says_what_to_set(cutting, call):
    client = OpenAIWrapper(model="m", api_type="ollama", base_url=cutting.url)
    with pytest.raises(ContextOverflow, match=f"window is {WINDOW}.*num_ctx"):
        call(client.create, messages=[{"content": "word " * 2000}])
    with pytest.raises(openai.BadRequestError, match="num_ctx"):
        call(client.create, messages=[{"content": "123456789 " * 80}])
    assert cutting.read == []


def test_a_model_that_ollama_lacks_says_how_to_get_it(server, call):
    with pytest.raises(openai.NotFoundError, match="ollama pull m"):
        call(
            OpenAIWrapper(**server.model("m", Refuse(404, "model 'm' not found"))).create, messages=[{"content": "Hi"}]
        )


def test_the_window_is_asked_for_once(cutting, call):
    for _ in range(2):
        call(OpenAIWrapper(model="m", api_type="ollama", base_url=cutting.url).create, messages=[{"content": "Hi"}])
    assert cutting.paths == ["/api/ps", "/api/generate", "/api/ps", "/v1/chat/completions", "/v1/chat/completions"]


def talk(call, configs, order):
    members = {name: AssistantAgent(name, "Talk.", config) for name, config in configs.items()}
    speakers, user = iter(order), proxy()
    group = GroupChat(
        [user, *members.values()], [], len(order) + 1, speaker_selection_method=lambda *_: members[next(speakers)]
    )
    call(user.initiate_chat, GroupChatManager(group), message="Go.")


@pytest.mark.parametrize("is_azure", [False, True])
def test_several_speakers_are_named_in_the_text_unless_the_server_reads_names(server, call, is_azure):
    azure = {"api_type": "azure", "api_version": "v9"} if is_azure else {}
    talk(call, {name: server.model(name, "Hi.", **azure) for name in ("Ines", "Omar")}, ["Ines", "Omar"])
    assert server.prompt("Ines") == "Talk.\nGo."
    assert server.prompt("Omar") == ("Talk.\nGo.\nHi." if is_azure else "Talk.\nuser: Go.\nInes: Hi.")


def test_a_speaker_who_talks_again_is_asked_to_and_each_request_extends_the_last(server, call):
    talk(call, {"Ines": server.model("m", "One.", "Two.", "Three."), "Omar": server.model("n")}, ["Ines"] * 3)
    _, second, third = (request["messages"] for request in server.requests)
    assert [message["role"] for message in third] == ["system", "user", "assistant", "user", "assistant", "user"]
    assert third[: len(second)] == second
