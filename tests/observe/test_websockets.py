import queue

import pytest
from autogen.io.websockets import IOWebsockets
from support import proxy
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tertulia import AssistantAgent
from tertulia.testing import ScriptedModel


@pytest.fixture
def served():
    results = queue.Queue()

    def on_connect(stream):
        task = stream.input()
        agent = AssistantAgent("a", llm_config=ScriptedModel(f"About {task}").llm_config)
        results.put(proxy(human_input_mode="ALWAYS").initiate_chat(agent, message=task))

    with IOWebsockets.run_server_in_thread(port=0, on_connect=on_connect, origins=["https://mine.test"]) as uri:
        yield uri, results


def until_asked(client):
    text = ""
    while "type 'exit'" not in text:
        text += client.recv(timeout=30)
    return text


def test_each_client_has_its_own_chat(served, capsys):
    uri, results = served
    with connect(uri, proxy=None) as one, connect(uri, proxy=None) as other:
        one.send("cats")
        other.send("ñus".encode())
        heard = until_asked(one), until_asked(other)
        one.send("exit")
        assert results.get(timeout=30).summary == "About cats"
    assert ["a (to user):\n\nAbout cats" in text for text in heard] == [True, False]
    left = results.get(timeout=30)
    assert (left.summary, left.stop_reason) == ("About ñus", "exit")
    assert capsys.readouterr().out == ""


def test_only_local_and_listed_pages_may_connect(served):
    for origin in ("http://localhost:8000", "https://mine.test"):
        with connect(served[0], origin=origin, proxy=None) as client:
            client.send("cats")
            assert "About cats" in until_asked(client)
    for origin in ("https://other.test", "null"):
        with pytest.raises(InvalidStatus, match="403"), connect(served[0], origin=origin, proxy=None):
            pass


def test_leaving_the_block_hangs_up():
    with IOWebsockets.run_server_in_thread(port=0, on_connect=lambda stream: stream.input("ready")) as uri:
        client = connect(uri, proxy=None).__enter__()
        assert client.recv(timeout=30) == "ready"
    assert list(client) == []
