import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, STDOUT

import httpx2
import pytest

TEAM = f"{Path(__file__).parents[2] / 'examples' / 'keep_learning.py'}:team"
FACT, QUESTION = "Releases go out on Tuesdays.", "When do we ship releases?"


class Client(httpx2.Client):
    def ask(self, text, id=None):
        id = id or self.post("/conversations").json()["id"]
        return self.post(f"/conversations/{id}/messages", json={"content": text}).json()["text"]


@pytest.fixture
def serve(server, write):
    """Serves the example on these replies, and gives a client for each of two users."""

    def start(*replies):
        keys = {name: name * 8 for name in ("first", "second")}
        settings = {
            "OAI_CONFIG_LIST": json.dumps([server.model("m", *replies)]),
            "TERTULIA_API_KEYS": ",".join(map(":".join, keys.items())),
        }
        write("inbox/pets.md", "Dogs may come on Fridays.")
        command = [sys.executable, "-u", "-m", "tertulia", "serve", TEAM, "--port", "0"]
        process = stack.enter_context(
            subprocess.Popen(command, env=os.environ | settings, stdout=PIPE, stderr=STDOUT, text=True)
        )
        stack.callback(process.kill)
        url = next(found[0] for line in process.stdout if (found := re.search(r"http://127.0.0.1:\d+", line)))
        clients = (Client(base_url=url, headers={"authorization": f"Bearer {k}"}, timeout=150) for k in keys.values())
        return list(map(stack.enter_context, clients))

    with ExitStack() as stack:
        yield start


def test_a_served_team_shares_its_documents_but_not_its_memories(server, serve):
    lesson = json.dumps({"add": [{"kind": "fact", "text": FACT}], "remove": []})
    first, second = serve(lesson, "Noted.", "UPDATE CONTEXT", "No idea.", "On Tuesdays.")
    assert first.ask("We release on Tuesdays.") == "Noted."
    assert second.ask(QUESTION) == "No idea."
    assert "Dogs may" in server.prompt("m", 2) and FACT not in server.prompt("m", 2) + server.prompt("m", 3)
    assert first.ask(QUESTION) == "On Tuesdays." and FACT in server.prompt("m")
    assert not Path("memories").exists()


def test_an_upload_is_its_owners_alone_and_is_erased_with_the_conversation(server, serve):
    lease, question = b"The rent is 900 zorkmids.", "What is the rent?"
    first, second = serve("900 [my lease.txt, line 1]", "No idea.", "No idea.")
    id = first.post("/conversations").json()["id"]
    first.put(f"/conversations/{id}/files/my lease.txt", content=lease).raise_for_status()
    link = first.ask(question, id).removeprefix("900 [my lease.txt, line 1](").removesuffix(")")
    assert "[my lease.txt, line 1]\nThe rent" in server.prompt("m") and "Dogs may" in server.prompt("m")
    assert first.get(link).content == lease and second.get(link).status_code == 404

    for client in (first, second):
        assert client.ask(question) == "No idea." and "zorkmids" not in server.prompt("m")
    [index] = Path().rglob("attachments.*.db")
    first.delete(f"/conversations/{id}").raise_for_status()
    assert not index.exists()
    assert not any(b"zorkmids" in path.read_bytes() for path in Path(".tertulia/knowledge").iterdir())
