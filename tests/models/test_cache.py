import pickle
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ModelServer, missing

from autogen import Cache, InMemoryCache, OpenAIWrapper


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        missing("redis-server is not installed")
    folder = tmp_path_factory.mktemp("redis")
    command = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert any("ready to accept" in line.lower() for line in process.stdout)
        yield f"unix://{folder}/socket"
        process.terminate()


@pytest.fixture(params=["disk", "memory", "redis"])
def make(request):
    """Makes the cache for a seed."""
    if request.param == "redis":
        url = request.getfixturevalue("redis_url")
        return lambda seed: Cache.redis(f"{request.node.name}{seed}", url)
    return Cache.disk if request.param == "disk" else InMemoryCache


def ask(client, text="q", call=lambda method, **how: method(**how), **how):
    return call(client.create, messages=[{"role": "user", "content": text}], **how).choices[0].message.content


def test_the_key_is_the_request_the_endpoint_and_the_seed(server, call, make):
    client = OpenAIWrapper(**server.model("m", *"abcde"))
    with make(1) as cache, make(2) as other, ModelServer() as elsewhere:
        assert [ask(client, call=call, cache=cache, cache_seed=9, stream=stream) for stream in (True, False)] == [
            "a"
        ] * 2
        assert [ask(client, "new", cache=cache), ask(client, cache=cache, top_p=1), ask(client, cache=other)] == [
            *"bcd"
        ]
        assert ask(OpenAIWrapper(**elsewhere.model("m", "theirs")), cache=cache) == "theirs"
        cache.set("k", {"é": 1})
        assert (cache.get("k"), other.get("k", "default")) == ({"é": 1}, "default")
    assert not Path(".cache/9").exists()


def test_it_is_off_unless_asked_for(server):
    client = OpenAIWrapper(**server.model("m", "a", "b", seed=1))
    assert ([ask(client), ask(client)], [*Path().iterdir()]) == (["a", "b"], [])


@pytest.mark.parametrize(
    "damage",
    [
        *(b"", b'{"choices": [', b"[]", b'{"choices": [1]}', pickle.dumps({"choices": [1]})),
        *(b'{"choices": [null], "usage": {}}', b'{"choices": [{"message": {"content": "x"}}], "usage": 1}'),
    ],
)
def test_a_damaged_answer_is_asked_for_again_and_no_key_is_stored(server, damage):
    client = OpenAIWrapper(**server.model("m", "a", "b", cache_seed=7))
    ask(client)
    (file,) = Path(".cache/7").rglob("*.json")
    assert "canary" not in file.read_text()
    file.write_bytes(damage)
    assert [ask(client), ask(client)] == ["b", "b"]
