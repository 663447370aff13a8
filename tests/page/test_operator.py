"""What the operator sees."""

import json
import re
import time

import pytest
from page.driving import (
    answers,
    button,
    enter,
    listed,
    say,
    transcript,
    with_tools,
)
from page.served import HOLD
from playwright.sync_api import expect
from support import Refuse, proxy

from tertulia import AssistantAgent, GroupChat, GroupChatManager, Team
from tertulia.testing.scripted import Call


def test_the_operator_watches_who_speaks_why_and_at_what_cost(page, serve, server, gate):
    def team():
        guide, scout = (AssistantAgent(n, llm_config=server.model(n, price=[1, 2])) for n in ("guide", "scout"))
        group = GroupChat([guide, scout, proxy("idle")], first_speaker=guide, allow_repeat_speaker=False)
        return Team(proxy(), GroupChatManager(group, llm_config=server.model("chooser")), answer_from=guide)

    server.model("guide", "Scout, look.", "Go north. TERMINATE")
    server.model("scout", f"Inner {HOLD} talk")
    server.model("chooser", "scout", "guide")
    site = serve(team)
    with page.expect_response("**/events"):  # inner tokens are not kept for a listener who comes late
        enter(page, site, "operator", site.converse(who="operator"))
    say(page, "Where to?")
    graph = page.get_by_role("img", name="Speakers")
    expect(transcript(page).locator(".live")).to_contain_text(re.compile(f"scout.*Inner {HOLD}"))
    expect(graph.locator(".current")).to_contain_text("scout")
    gate.set()
    expect(answers(page)).to_have_text("Go north.")

    for _ in ("live", "from the store"):
        speeches = transcript(page).locator(".speech")
        expect(speeches.locator(".agent")).to_have_text(["user", "guide", "scout", "guide"])
        expect(speeches.nth(2)).to_contain_text(re.compile(r"chosen by the selector\+\d.*talk.*selection.*110 tokens"))
        expect(graph).to_have_accessible_name(re.compile("idle.*scout followed guide 1×"))
        cells = page.get_by_role("row", name="guide").get_by_role("cell")
        expect(cells).to_have_text(["2", "200", "20", "$0.2400", re.compile(r"[\d.]+ s")])
        expect(page.get_by_role("row", name="Total")).to_contain_text("$0.3600 and more")  # the chooser has no price
        page.reload()

    server.model("guide", "Again north. TERMINATE")
    say(page, "And then?")
    expect(graph).to_have_accessible_name(re.compile("guide followed user 2×"))
    expect(graph).not_to_have_accessible_name(re.compile("user followed"))


def test_fifteen_long_names_can_be_told_apart_on_a_laptop_and_a_phone(page, serve, server):
    names = [f"regional_compliance_reviewer_{letter * 6}" for letter in "abcdefghijklmno"]

    def team():
        agents = [AssistantAgent(name, llm_config=server.model("m")) for name in names]
        return Team(proxy(), GroupChatManager(GroupChat(agents, max_round=16, speaker_selection_method="round_robin")))

    server.model("m", *(f"Point {number}" for number in range(15)))
    site = serve(team)
    page.set_viewport_size({"width": 1366, "height": 768})
    enter(page, site, "operator", site.converse("Review"))
    panel = page.get_by_role("complementary")
    expect(transcript(page).locator(".speech")).to_have_count(16)
    assert transcript(page).bounding_box()["height"] > 550
    button(page, "Widen this panel").click()
    assert panel.bounding_box()["width"] > 900

    def expect_whole_names():
        for table in (page.get_by_role("table", name="Speakers"), page.locator("#usage")):
            expect(table.locator("tbody bdi", has_text="regional")).to_have_text(names)
        is_cut = "node => node.scrollWidth > node.clientWidth + 1"
        assert not panel.locator("#overview, #transcript, th").evaluate_all(f"nodes => nodes.some({is_cut})")

    expect_whole_names()
    expect(panel.get_by_title(f"{names[1]} followed {names[0]} 1×")).to_have_text("1")
    page.get_by_label("Filter by agent").select_option(names[3])
    expect(transcript(page).locator(".speech .prose").filter(visible=True)).to_have_text(["Point 3"])
    page.set_viewport_size({"width": 390, "height": 720})
    button(page, "Inside the team").click()
    expect_whole_names()


def test_a_chat_inside_a_tool_is_set_apart_and_counted_once(page, serve, server):
    def consult(question: str) -> str:
        expert = AssistantAgent("expert", llm_config=server.model("expert"))
        return proxy("asker").initiate_chat(expert, message=question, max_turns=1).summary

    server.model("m", Call("consult", question="Why?"), "Because.")
    server.model("expert", lambda request: time.sleep(0.5) or "Inner reason")
    site = serve(with_tools(server, consult))
    id = site.converse("Ask")
    enter(page, site, "operator", id)
    expect(page.get_by_role("group", name="Nested chat").locator(".agent")).to_have_text(["asker", "expert"])
    expect(page.get_by_role("img", name="Speakers")).not_to_have_accessible_name(re.compile("asker followed"))
    events = site.call("GET", f"conversations/{id}/events?follow=false", "operator").text
    (tool,) = [json.loads(data) for data in re.findall(r"event: tool\ndata: (.*)", events)]
    used = site.call("GET", f"conversations/{id}/usage", "operator").json()["agents"]
    seconds = {agent["name"]: agent["seconds"] for agent in used}
    assert seconds["expert"] >= 0.5
    assert seconds["user"] + seconds["expert"] == pytest.approx(tool["seconds"], abs=0.2)


def test_a_failed_a_hung_and_a_stopped_call_each_have_a_row_with_the_cause_first(page, serve, server, release):
    def look_up(order: int) -> str:
        raise KeyError("no such order")

    def wait(order: int) -> str:
        return str(release.wait(30))

    server.model("m", Call("look_up", order=1), Call("wait", order=2))
    enter(page, serve(with_tools(server, look_up, wait)), "operator")
    say(page, "Find it")
    for row in ("KeyError: 'no such order'", "user called look_up · failed", "user is calling wait"):
        expect(transcript(page).get_by_text(row).first).to_be_visible()
    expect(transcript(page).get_by_text("most recent call last")).to_be_hidden()
    button(page, "Stop").click()
    expect(transcript(page).get_by_text("user called wait · no result")).to_be_visible()
    expect(transcript(page).get_by_text("Stopped by operator")).to_be_visible()


def test_the_operator_gets_in_when_the_team_cannot_be_built(page, serve, server):
    def broken():
        raise RuntimeError("The settings file is gone")

    site = serve(broken)
    site.converse("Hello")
    enter(page, site, "operator")
    expect(listed(page)).to_contain_text([re.compile("Hello.*Failed")])
    expect(page.get_by_role("alert")).to_contain_text("could not be built. RuntimeError: The settings file is gone")
    page.get_by_role("alert").get_by_text("Traceback", exact=True).click()
    expect(page.get_by_role("alert").get_by_text("in broken")).to_be_visible()


def test_filters_and_spend_by_user_and_day(page, serve, server, gate):
    server.model("m", "Fine", "Fine", Refuse(400), HOLD)
    site = serve(with_tools(server, price=[1, 2]), settings={"show_costs": False})
    site.call("DELETE", f"conversations/{site.converse('Gone')}")
    calm = site.converse("Calm")
    site.converse("Broken", who="ben")
    site.call("POST", f"conversations/{site.converse(who='ben')}/messages?wait=false", "ben", json={"content": "Busy"})
    for path in (calm, f"{calm}/turns/1", f"{calm}/events?follow=false"):
        assert "total_cost" not in site.call("GET", f"conversations/{path}").text
        assert "total_cost" in site.call("GET", f"conversations/{path}", "operator").text
    assert site.call("GET", "spend").status_code == 403
    enter(page, site, "operator")
    expect(listed(page)).to_contain_text([re.compile("Busy.*Working"), re.compile("Broken.*Failed"), "Calm"])
    titles = listed(page).locator(".name")
    page.get_by_label("User", exact=True).fill("ben")
    expect(titles).to_have_text(["Busy", "Broken"])
    for status, title in (("Failed", "Broken"), ("Working", "Busy")):
        page.get_by_label("Status").select_option(label=status)
        expect(titles).to_have_text([title])

    button(page, "Spend").click()
    rows = page.get_by_role("dialog").locator("tbody tr")
    expect(rows.first.locator("*")).to_have_text(["ana", "2", "200", "20", "$0.2400"])
    page.get_by_label("Grouping").select_option("day")
    expect(rows.first).to_contain_text(re.compile(r"^\d{4}-\d\d-\d\d"))
    expect(rows.last).to_contain_text("ana")
