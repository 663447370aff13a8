"""The page before a real cluster: PostgreSQL, Temporal, a front end and a worker."""

from contextlib import closing

from cluster.rig import Cluster, running_servers
from page.driving import answers, button, enter, say, transcript
from page.served import HOLD, KEYS
from playwright.sync_api import expect

from tertulia.testing.scripted import Call

TEAM = """
import os

from tertulia import AssistantAgent, Team, UserProxyAgent, register_function
from tertulia.tools import needs_approval


@needs_approval
def book(nights: int) -> str:
    return "Booked"


def team():
    guide = AssistantAgent("guide", llm_config={"model": "m", "base_url": os.environ["MODEL_URL"], "api_key": "none"})
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    register_function(book, caller=guide, executor=user, description="Book a room")
    return Team(user, guide)
"""


def test_a_conversation_with_a_file_an_approval_and_a_fork(page, server, gate, tmp_path):
    server.model("m", Call("book", nights=2), f"It is {HOLD} booked.", "Somewhere else.")
    (tmp_path / "hotel.py").write_text(TEAM)
    settings = {"MODEL_URL": server.url, "TERTULIA_OPERATOR_KEY": KEYS["operator"]}
    with (
        running_servers(tmp_path) as servers,
        closing(Cluster(tmp_path, *servers, "hotel.py:team", settings)) as cluster,
    ):
        (front_end,) = cluster.start(front_ends=1, workers=1).front_ends
        enter(page, front_end, "operator")
        page.locator("#chooser").set_input_files({"name": "dates.txt", "mimeType": "text/plain", "buffer": b"In May"})
        say(page, "A room")
        button(page, "Approve").click()
        expect(page.locator("#draft")).to_have_text(f"It is {HOLD}")
        expect(page.get_by_text("book finished")).to_be_visible()
        gate.set()
        expect(answers(page).last).to_have_text(f"It is {HOLD} booked.")
        expect(transcript(page)).to_contain_text("user called book")
        button(page, "Ask again, in a copy").click()
        expect(answers(page)).to_have_text(["Somewhere else."])
        assert "In May" in server.prompt("m")
        button(page, "Spend").click()
        expect(page.get_by_role("dialog").get_by_role("row", name="operator").get_by_role("cell").first).to_have_text(
            "3"
        )
