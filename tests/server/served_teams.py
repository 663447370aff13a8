"""The teams that the tests serve. `scene.json`, in the server's folder, says which one and where its model is."""

import json
import sys
import time
from pathlib import Path

from tertulia import (
    AssistantAgent,
    GroupChat,
    GroupChatManager,
    Session,
    Team,
    ToolError,
    UserProxyAgent,
    needs_approval,
    register_function,
)
from tertulia.testing import Call

HOME = Path.cwd()


def team():
    scene = json.loads((HOME / "scene.json").read_text())
    return globals()[scene["team"]](lambda name: {"model": name, "max_retries": 0, **scene["endpoint"]})


def did(what):
    with (HOME / "deeds.txt").open("a") as deeds:
        deeds.write(f"{what}\n")


def proxy(mode="NEVER", code=False):
    return UserProxyAgent("user", human_input_mode=mode, code_execution_config=code)


def plain(model):
    return Team(proxy(), AssistantAgent("bot", "SECRET-PROMPT", model("bot")))


def coding(model):
    return Team(proxy(code={"work_dir": "elsewhere"}), AssistantAgent("bot", llm_config=model("bot")))


def supervised(model):
    return Team(proxy("ALWAYS", code={}), AssistantAgent("bot", llm_config=model("bot")))


def with_tools(model):
    def work(label: str, session: Session, seconds: float = 0) -> str:
        did(f"began {label}")
        time.sleep(seconds)
        did(f"ended {label}")
        session.state.setdefault("worked", []).append(label)
        session.user_state.setdefault("worked", []).append(label)
        return f"SECRET-RESULT {label}"

    def recall(session: Session) -> list:
        return [session.state["worked"], session.user_state["worked"]]

    @needs_approval(by="manager")
    def sign(label: str) -> str:
        did(f"signed {label}")
        return "signed"

    @needs_approval
    def book(nights: int) -> str:
        did(f"booked {nights}")
        return "booked"

    def remember(fact: str) -> str:
        Session.current().shelf.put("facts", fact, {})
        return ",".join(Session.current().shelf.items("facts"))

    def crash(hard: bool = False, meant: bool = False) -> str:
        if meant:
            raise ToolError("Try Porto.")
        sys.exit("SECRET-EXIT") if hard else 1 / 0

    user, bot = proxy(code={}), AssistantAgent("bot", f"It is {time.time()}.", model("bot"))
    for tool in (work, recall, sign, book, remember, crash):
        register_function(tool, caller=bot, executor=user, description=tool.__name__)
    return Team(user, bot)


def stuck(model):
    """With no model, whose own time could run out first."""
    made, call = with_tools(model), Call("work", label="slow", seconds=3600)
    made.lead.register_reply([UserProxyAgent], lambda *_, **__: (True, {"function_call": call.function}))
    return made


def group(model):
    guide, researcher = (AssistantAgent(name, "SECRET-PROMPT", model(name)) for name in ("guide", "researcher"))
    chat = GroupChat([guide, researcher], speaker_selection_method="round_robin", first_speaker=guide)
    return Team(proxy(), GroupChatManager(chat), answer_from=guide)
