"""A call's first attempt bypasses the SDK. Programs must not be able to tell."""

import ssl
import subprocess
import sys
import time

import openai
import pytest
import trustme
from support import ModelServer, Refuse

from autogen import OpenAIWrapper

HELLO = [{"role": "user", "content": "Hello"}]


def text(response):
    return response.choices[0].message.content


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_it_counts_as_one_of_the_tries(server, call, retries):
    client = OpenAIWrapper(**server.model("m", then=Refuse(429), max_retries=retries))
    with pytest.raises(openai.RateLimitError) as caught:
        call(client.create, messages=HELLO)
    assert len(server.requests) == retries + 1
    assert caught.value.response.headers["retry-after-ms"] == "1"


def test_its_retry_after_is_honoured(server, call):
    times = []

    def timed(reply):
        return lambda _: times.append(time.monotonic()) or reply

    config = server.model("m", timed(Refuse(503, headers={"retry-after-ms": "700"})), timed("Hi"))
    assert text(call(OpenAIWrapper(**config).create, messages=HELLO)) == "Hi"
    assert times[1] - times[0] >= 0.7


def test_a_timeout_is_retried_and_then_raised(server, call):
    client = OpenAIWrapper(**server.model("m", then=lambda _: time.sleep(1) or "late", timeout=0.2, max_retries=1))
    with pytest.raises(TimeoutError, match="did not answer in time"):
        call(client.create, messages=HELLO)
    assert len(server.requests) == 2


def test_a_closed_port_is_a_connection_error(call):
    with ModelServer() as gone:
        config = gone.model("m", max_retries=0)
    with pytest.raises(openai.APIConnectionError, match="could not be reached"):
        call(OpenAIWrapper(**config).create, messages=HELLO)


def test_a_redirect_is_followed(server, call):
    with ModelServer() as old:
        server.model("m", "moved")
        config = old.model("m", then=Refuse(307, headers={"location": f"{server.url}/chat/completions"}))
        assert text(call(OpenAIWrapper(**config).create, messages=HELLO)) == "moved"
    assert "authorization" not in server.headers[0]


def test_settings_that_only_the_sdk_reads_still_apply(server, call, monkeypatch):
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
        assert "could not be reached" in done.stderr and not server.requests
