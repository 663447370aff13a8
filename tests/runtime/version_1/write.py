"""Writes the files in this folder. Run it here, with commit 60a8b5e's `src` and our `tests` on PYTHONPATH.

`store.db` is what a server left when it was killed in the middle of a tool, and `postgresql.sql` a copy of that.
"""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tertulia import (
    AssistantAgent,
    GroupChat,
    GroupChatManager,
    Team,
    UserProxyAgent,
    needs_approval,
    register_function,
)
from tertulia.testing import Call, ScriptedModel, record

KEYS = {"api_keys": {"ana": "ana"}, "operator_key": "operator"}


def shop(model, deeds, name="bot"):
    def charge(euros: int) -> str:
        deeds.append(f"charge {euros}")
        return f"receipt {euros}"

    @needs_approval
    def ship(parcel: int) -> str:
        deeds.append(f"ship {parcel}")
        return "shipped"

    def crash() -> str:
        os._exit(0)

    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={})
    bot = AssistantAgent(name, llm_config=model)
    for tool in (charge, ship, crash):
        register_function(tool, caller=bot, executor=user, description=tool.__name__)
    return Team(user, bot)


def panel(model, *names):
    members = [AssistantAgent(name, llm_config=model) for name in names]
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    return Team(
        user, GroupChatManager(GroupChat(members, max_round=len(names) + 1, speaker_selection_method="round_robin"))
    )


def serve():
    from starlette.testclient import TestClient
    from support import ModelServer, Refuse

    from tertulia import tenancy
    from tertulia.server import create_app

    def team():
        tenancy.shelf.get().put("facts", "city", {"is": "Graz"})
        return panel(model, "one", "two") if is_group else shop(model, [])

    def converse(*texts):
        chat = f"/conversations/{api.post('/conversations').json()['id']}"
        for text in texts:
            api.post(f"{chat}/messages", json={"content": text})

    server, is_group = ModelServer(), False
    model = server.model("m", max_retries=0)
    with TestClient(create_app(team, "sqlite:///store.db", **KEYS), headers={"Authorization": "Bearer ana"}) as api:
        server.model("m", "Noted.", "```sh\nmkdir out; echo kept > out/a.txt\n```", "Made it.", Refuse(500))
        converse("idle: I live in Graz", "Make a file", "This one fails")
        server.model("m", Call("charge", euros=5), Call("ship", parcel=1), Call("ship", parcel=2))
        converse("waiting: buy", "yes")
        server.model("m", "Hello again.")
        said = zip(("user", "assistant", "user"), ("Long ago", "Quite", "seeded: hi"), strict=True)
        api.post("/v1/chat/completions", json={"messages": [{"role": role, "content": text} for role, text in said]})
        is_group = True
        server.model("m", "First view.", "Second view.")
        converse("group: discuss")
        is_group = False
        server.model("m", "Hi.", Call("charge", euros=7), Call("crash"))
        converse("running: hello", "buy")


def record_a_chat():
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    assistant = AssistantAgent("a", llm_config=ScriptedModel("one", name="m").llm_config)
    with record("recording.json"):
        user.initiate_chat(assistant, message="task", max_turns=1)


def main():
    from runtime.postgres import running_postgres

    record_a_chat()
    subprocess.run([sys.executable, __file__, "serve"], check=True)
    subprocess.run("rm -rf store.db.files/*/.tertulia-env store.db.files/*/tmp_code_*", shell=True)
    with closing(sqlite3.connect("store.db", isolation_level=None)) as store:  # no path of this machine may stay
        store.execute("UPDATE events SET data = json_set(data, '$.text', 'Traceback') WHERE type = 'traceback'")
        store.execute("VACUUM")
    with running_postgres() as postgres:
        url = postgres.new_database()
        subprocess.run([sys.executable, "-m", "tertulia", "store", "copy", "sqlite:///store.db", url], check=True)
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET ", "SELECT "))]
    Path("postgresql.sql").write_text("\n".join(lines) + "\n")
    Path("store.db.lock").unlink()


if __name__ == "__main__":
    serve() if sys.argv[1:] else main()
