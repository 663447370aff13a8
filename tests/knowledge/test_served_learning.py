import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2

TEAM = f"{Path(__file__).parents[2] / 'examples' / 'keep_learning.py'}:team"
FACT, QUESTION = "Releases go out on Tuesdays.", "When do we ship releases?"


def test_a_served_team_shares_its_documents_but_not_its_memories(server, write):
    lesson = json.dumps({"add": [{"kind": "fact", "text": FACT}], "remove": []})
    config = server.model("m", lesson, "Noted.", "UPDATE CONTEXT", "No idea.", "On Tuesdays.")
    keys = {name: name * 8 for name in ("first", "second")}
    settings = {"OAI_CONFIG_LIST": json.dumps([config]), "TERTULIA_API_KEYS": ",".join(map(":".join, keys.items()))}
    write("inbox/pets.md", "Dogs may come on Fridays.")
    command = [sys.executable, "-u", "-m", "tertulia", "serve", TEAM, "--port", "0"]
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            url = next(found[0] for line in process.stdout if (found := re.search(r"http://127.0.0.1:\d+", line)))

            def ask(user, text):
                with httpx2.Client(base_url=url, headers={"authorization": f"Bearer {keys[user]}"}, timeout=90) as web:
                    id = web.post("/conversations").json()["id"]
                    return web.post(f"/conversations/{id}/messages", json={"content": text}).text

            assert "Noted." in ask("first", "We release on Tuesdays.")
            assert "No idea." in ask("second", QUESTION)
            assert "Dogs may" in server.prompt("m", 2) and FACT not in server.prompt("m", 2) + server.prompt("m", 3)
            assert "On Tuesdays." in ask("first", QUESTION) and FACT in server.prompt("m")
            assert not Path("memories").exists()
        finally:
            process.kill()
