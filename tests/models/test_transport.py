"""Calls bypass the OpenAI SDK unless a program relies on it. They keep to their time, and keys to their hosts."""

import functools
import json
import os
import ssl
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest import mock

import openai
import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from openai.resources.chat import AsyncCompletions, Completions
from openai.types.chat import ChatCompletion
from support import Drip, ModelServer, Raw, Refuse, hearing, reserved_port, streamed_or_not

from autogen import AssistantAgent, OpenAIWrapper, config_list_from_dotenv, events
from tertulia.errors import ModelError
from tertulia.models import deadline
from tertulia.models.providers.event_stream import EventStream

HELLO = [{"role": "user", "content": "Hello"}]


def text(response):
    return response.choices[0].message.content


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_max_retries_is_kept_to(server, call, retries):
    client = OpenAIWrapper(**server.model("m", then=Refuse(429), max_retries=retries))
    with pytest.raises(openai.RateLimitError) as caught:
        call(client.create, messages=HELLO)
    assert len(server.requests) == retries + 1
    assert caught.value.response.headers["retry-after-ms"] == "1"


def test_retry_after_is_honoured(server, call):
    times = []

    def timed(reply):
        return lambda _: times.append(time.monotonic()) or reply

    config = server.model("m", timed(Refuse(503, headers={"retry-after-ms": "700"})), timed("Hi"))
    assert text(call(OpenAIWrapper(**config).create, messages=HELLO)) == "Hi"
    assert times[1] - times[0] >= 0.7


def test_a_timeout_is_retried_and_then_raised(server, call, clock):
    client = OpenAIWrapper(**server.model("m", then=lambda _: clock.skip(500) or Drip(), timeout=500, max_retries=1))
    with pytest.raises(TimeoutError, match="did not answer in time"):
        call(client.create, messages=HELLO)
    assert len(server.requests) == 2


def test_a_closed_port_is_a_connection_error(server, call):
    config = server.model("m", max_retries=0, base_url=f"http://127.0.0.1:{reserved_port()}/v1")
    with pytest.raises(openai.APIConnectionError, match="could not be reached"):
        call(OpenAIWrapper(**config).create, messages=HELLO)


def test_a_redirect_is_followed(server, call):
    with ModelServer() as old:
        server.model("m", "moved")
        config = old.model("m", then=Refuse(307, headers={"location": f"{server.url}/chat/completions"}))
        assert text(call(OpenAIWrapper(**config).create, messages=HELLO)) == "moved"
    assert "authorization" not in server.headers[0]


def test_the_sdks_variables_still_apply(server, call, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-7")
    call(OpenAIWrapper(**server.model("m", "Hi")).create, messages=HELLO)
    assert server.headers[0]["openai-organization"] == "org-7"


def test_a_password_in_the_url_is_sent_as_basic_auth(server, call):
    config = server.model("m", "Hi", base_url=server.url.replace("//", "//ana:p%40ss@"))
    call(OpenAIWrapper(**config).create, messages=HELLO)
    assert server.headers[0].get_all("authorization") == ["Basic YW5hOnBAc3M="]


def test_a_key_with_a_line_break_inside_is_refused_unseen(server):
    with pytest.raises(ValueError, match="line break") as caught:
        OpenAIWrapper(**server.model("m", api_key="sk-first\nsecond")).create(messages=HELLO)
    assert "sk-first" not in str(caught.value)


PROGRAM = """
import asyncio, sys, autogen
config = {"model": "m", "api_key": "k", "base_url": sys.argv[1], "max_retries": 0}
agent = autogen.AssistantAgent("a", llm_config=config)
messages = [{"role": "user", "content": "Hello"}]
reply = asyncio.run(agent.a_generate_reply(messages)) if sys.argv[2] == "True" else agent.generate_reply(messages)
print(reply, "openai" in sys.modules)
"""


@pytest.mark.parametrize("trusted", [True, False])
def test_certificates_are_checked_and_a_success_never_loads_the_sdk(call, trusted, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    class Secure(ModelServer):
        def server_bind(self):
            self.socket = context.wrap_socket(self.socket, server_side=True)
            super().server_bind()

    with Secure() as server:
        server.model("m", "Hi")
        command = [
            sys.executable,
            "-W",
            "error",
            "-c",
            PROGRAM,
            server.url.replace("http", "https"),
            str(call.is_async),
        ]
        done = subprocess.run(command, capture_output=True, text=True)
    if trusted:
        assert (done.stdout, done.stderr) == ("Hi False\n", "")
    else:
        assert "local issuer certificate" in done.stderr and "SSL_CERT_FILE" in done.stderr and not server.requests


@pytest.mark.parametrize("azure", [{}, {"api_type": "azure", "api_version": "v9"}], ids=["openai", "azure"])
@streamed_or_not
def test_headers_queries_and_azure_need_no_sdk_even_once_it_is_loaded(server, call, azure, stream):
    extras = {"default_headers": {"X-A": "1"}, "extra_headers": {"x-b": "2"}, "extra_query": {"q": "a b"}}
    call(OpenAIWrapper(**server.model("m", "Hi", stream=stream, **extras, **azure)).create, messages=HELLO)
    assert [server.headers[0][name] for name in ("user-agent", "x-a", "x-b")] == ["tertulia", "1", "2"]
    assert server.paths[0].endswith("q=a+b")


def test_azure_asks_its_token_provider_for_each_call(server, call):
    tokens = iter("ab")
    azure = {"api_type": "azure", "api_version": "v9", "api_key": None, "azure_ad_token_provider": lambda: next(tokens)}
    client = OpenAIWrapper(**server.model("m", then="Hi", **azure))
    for _ in range(2):
        call(client.create, messages=HELLO)
    assert [(headers["authorization"], headers["api-key"]) for headers in server.headers] == [
        ("Bearer a", None),
        ("Bearer b", None),
    ]


@streamed_or_not
def test_a_proxy_carries_the_call(server, call, stream):
    with ModelServer() as behind:
        os.environ.update(http_proxy=server.url.removesuffix("/v1").replace("//", "//ana:pw@"), no_proxy="")
        config = server.model("m", "Hi", base_url=f"{behind.url}/by-proxy", stream=stream)
        assert text(call(OpenAIWrapper(**config).create, messages=HELLO)) == "Hi"
    assert server.paths == [f"{behind.url}/by-proxy/chat/completions"]
    assert server.headers[0]["proxy-authorization"] == "Basic YW5hOnB3"


@given(
    st.lists(st.dictionaries(st.text(), st.text(), max_size=2), max_size=4), st.sampled_from(["\n", "\r\n"]), st.data()
)
def test_events_are_the_same_however_the_bytes_arrive(sent, newline, data):
    frames = ["data: {}\n\n", "data:{}\n", ": ping\nevent: x\ndata: {}\n\n", "{}\n"]
    frame = data.draw(st.sampled_from(frames)).replace("\n", newline)
    raw, got = "".join(frame.format(json.dumps(event, ensure_ascii=False)) for event in sent).encode(), []
    stream, size = EventStream(got.append), data.draw(st.integers(1, 40))
    for start in range(0, len(raw), size):
        stream.feed(raw[start : start + size])
    stream.close()
    assert got == sent


# Time


@streamed_or_not
def test_a_slow_drip_does_not_outlast_the_timeout(server, call, stream):
    client = OpenAIWrapper(**server.model("m", Drip(), stream=stream, timeout=0.3, max_retries=0))
    with (
        pytest.raises(TimeoutError, match="did not answer in time"),
        hearing(events.Token | events.DraftWithdrawn) as heard,
    ):
        call(client.create, messages=HELLO)
    assert not heard or isinstance(heard[-1], events.DraftWithdrawn)


@streamed_or_not
def test_an_entry_that_hangs_leaves_half_of_the_time_to_the_next(server, call, stream, clock):
    def hang(request):
        clock.skip(499.5)  # a caller that gave up now would have more than half left
        return Drip()

    client = OpenAIWrapper(config_list=[server.model("a", then=hang), server.model("b", "Hi")], stream=stream)
    with deadline.within(1000):
        assert text(call(client.create, messages=HELLO)) == "Hi"
        assert 400 < deadline.left() <= 500
    assert len(server.asked("a")) == 1


# Programs that rely on the SDK

WHOLE = {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "patched"}}]}


def magic_answer():
    answer = mock.MagicMock()
    answer.choices = [mock.MagicMock()]
    answer.choices[0].message.content = "patched"
    return answer


@pytest.mark.parametrize(
    "answer",
    [
        ChatCompletion.construct(**WHOLE),
        json.loads(json.dumps(WHOLE), object_hook=lambda fields: SimpleNamespace(**fields)),
        magic_answer(),
    ],
    ids=["the SDK's", "namespace", "mock"],
)
@pytest.mark.parametrize("where", ["create", "async create", "client"])
@streamed_or_not
def test_a_patched_sdk_answers_and_nothing_is_sent(server, call, answer, where, stream):
    client = mock.MagicMock()
    client.return_value.chat.completions.create.return_value = answer
    patches = {
        "create": mock.patch.object(Completions, "create", return_value=answer),
        "async create": mock.patch.object(AsyncCompletions, "create", mock.AsyncMock(return_value=answer)),
        "client": mock.patch("openai.OpenAI", client),
    }
    agent = AssistantAgent("a", llm_config=server.model("m", "real", stream=stream))
    with patches[where]:
        assert call(agent.generate_reply, HELLO) == "patched"
    assert call(agent.generate_reply, HELLO) == "real"
    assert len(server.requests) == 1


@streamed_or_not
def test_instrumentation_sees_each_attempt_and_failures_stay_failures(server, call, stream, monkeypatch):
    traced, seen = AsyncCompletions if call.is_async else Completions, []
    original = traced.create

    @functools.wraps(original)
    def create(self, **arguments):
        seen.append(arguments["messages"])
        return original(self, **arguments)

    monkeypatch.setattr(traced, "create", create)
    client = OpenAIWrapper(**server.model("m", Refuse(429), "Hi", Refuse(401), stream=stream, extra_body={"own": 1}))
    assert (text(call(client.create, messages=HELLO)), seen, server.requests[1]["own"]) == ("Hi", [HELLO] * 2, 1)
    with pytest.raises(openai.AuthenticationError, match="key was refused"):
        call(client.create, messages=HELLO)
    server.model("m", Raw("data: {oops\n\n", "text/event-stream" if stream else "application/json"))
    with pytest.raises(ModelError, match="not JSON"):
        call(client.create, messages=HELLO, max_retries=0)


# OpenAI's key

ISSUED = "sk-proj-canary0123456789"


@pytest.mark.parametrize("where", ["variable", "shared", "other entry's call", "variable, paired elsewhere"])
def test_openais_key_is_kept_from_an_unpaired_host(server, call, where):
    entry, settings = server.model("m", Refuse(401), api_key=None), {}
    del entry["api_key"]
    if where == "shared":
        client = OpenAIWrapper(config_list=[entry], api_key=ISSUED)
    elif where == "other entry's call":
        client, settings = OpenAIWrapper(model="m", api_key=ISSUED), {"base_url": server.url}
    else:
        os.environ.update(OPENAI_API_KEY=ISSUED, OPENAI_BASE_URL="http://127.0.0.1:9/v1" * ("paired" in where))
        client = OpenAIWrapper(**entry)
    with pytest.raises(openai.AuthenticationError, match='give this entry its "api_key"'):
        call(client.create, messages=HELLO, **settings)
    assert "canary" not in str(server.headers[0])


@pytest.mark.parametrize("how", ["entry", "OPENAI_BASE_URL", "another company's"])
def test_a_paired_key_or_another_companys_is_sent(server, call, how):
    key = "sk-or-v1-0123456789" if how == "another company's" else ISSUED
    os.environ.update(OPENAI_API_KEY=key, OPENAI_BASE_URL=server.url * (how == "OPENAI_BASE_URL"))
    call(OpenAIWrapper(**server.model("m", "Hi", api_key=key if how == "entry" else None)).create, messages=HELLO)
    assert server.headers[0]["authorization"] == f"Bearer {key}"


def test_a_dotenv_entry_for_another_host_does_not_get_openais_key_unasked(server):
    os.environ["OPENAI_API_KEY"] = ISSUED
    asked = {"base_url": server.url, "api_key_env_var": "OPENAI_API_KEY"}
    entries = config_list_from_dotenv(None, {"a": {"base_url": server.url}, "b": asked}, {"model": ["a", "b"]})
    assert [entry.get("api_key") for entry in entries] == [None, ISSUED]


def test_waiting_for_the_rate_limit_does_not_count_against_the_timeout(server, monkeypatch):
    left = []
    monkeypatch.setattr("tertulia._bridge.calls.time", SimpleNamespace(sleep=lambda _: left.append(deadline.left())))
    OpenAIWrapper(**server.model("m", "Hi", api_rate_limit=1, timeout=60)).create(messages=HELLO)
    assert left == [float("inf")]


def test_time_that_did_not_count_is_given_back(server, call):
    client, waited = OpenAIWrapper(**server.model("m", "Hi")), []
    with deadline.within(0, extra=lambda: sum(waited)):
        with pytest.raises(TimeoutError):
            call(client.create, messages=HELLO)
        waited.append(60)
        assert text(call(client.create, messages=HELLO)) == "Hi"
