"""What a person does on the page, and the teams that several tests serve."""

import pytest
from page.served import KEYS
from playwright.sync_api import expect
from support import proxy

from tertulia import AssistantAgent, Team, UserProxyAgent, register_function


def enter(page, site, who="ana", conversation=None):
    page.goto(f"{site.url}#key={KEYS[who]}")
    expect(box(page)).to_be_focused()
    if conversation:
        page.goto(f"{site.url}#c={conversation}")


def box(page):
    return page.get_by_role("textbox", name="Message", exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def say(page, text):
    box(page).fill(text)
    box(page).press("Enter")


def answers(page):
    return page.get_by_role("article", name="Answer")


def listed(page):
    return page.get_by_role("navigation").get_by_role("link")


def transcript(page):
    return page.get_by_label("Inner transcript")


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_text()


def refresh_lists(page):
    """As when the person comes back to the tab."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def tab_to(page, target, key="Tab"):
    for _ in range(20):
        page.keyboard.press(key)
        if target.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"The keyboard cannot reach {target}")


def with_tools(server, *tools, **settings):
    def team():
        user, guide = proxy(), AssistantAgent("guide", llm_config=server.model("m", max_retries=0, **settings))
        for tool in tools:
            register_function(tool, caller=guide, executor=user, description="A tool")
        return Team(user, guide)

    return team


def with_code(server):
    def team():
        coder = AssistantAgent("coder", llm_config=server.model("m", max_retries=0))
        return Team(UserProxyAgent("user", human_input_mode="NEVER"), coder, stream=True)

    return team
