"""Questions to the user, and the queue of those who hold a role."""

import re

from page.driving import (
    answers,
    box,
    button,
    enter,
    say,
    tab_to,
    with_tools,
)
from playwright.sync_api import expect
from support import proxy

from tertulia import AssistantAgent, GroupChat, GroupChatManager, Team
from tertulia.testing.scripted import Call
from tertulia.tools import needs_approval


def test_a_call_is_corrected_refused_and_approved_by_keyboard(page, serve, server, release):
    booked = []

    @needs_approval
    def book(nights: int) -> str:
        booked.append(nights)
        release.wait(30)
        return "ok"

    server.model("m", *(Call("book", nights=nights) for nights in (9, 3, 2)), "Booked. TERMINATE")
    enter(page, serve(with_tools(server, book)))
    page.keyboard.type("A room\n")
    expect(answers(page)).to_contain_text('book({"nights": 9})')
    page.keyboard.type("Yes")
    expect(box(page)).to_have_accessible_description(re.compile("approves the call"))
    page.keyboard.type(" please, but fewer nights")
    expect(page.get_by_text("Sending this refuses the call")).to_be_visible()
    page.keyboard.press("Enter")
    expect(answers(page).last).to_contain_text('book({"nights": 3})')
    assert "fewer nights" in server.prompt("m")
    page.reload()
    for name, outcome in (("Refuse", '"nights": 2'), ("Approve", "Using a tool")):
        expect(button(page, name)).to_be_visible()
        tab_to(page, button(page, name), "Shift+Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Messages")).to_contain_text(outcome)
        expect(box(page)).to_be_focused()
    release.set()
    expect(answers(page).last).to_have_text("Booked.")
    assert booked == [2]


def test_a_question_can_be_waved_on_or_withdrawn(page, serve, server):
    def team():
        writer, editor = (
            AssistantAgent("writer", llm_config=server.model("m")),
            proxy("editor", human_input_mode="ALWAYS"),
        )
        group = GroupChat([writer, editor], speaker_selection_method="round_robin", first_speaker=writer)
        return Team(proxy(), GroupChatManager(group), answer_from=writer)

    server.model("m", "Draft *one*", "Draft two", "Draft three")
    enter(page, serve(team))
    say(page, "Write")
    expect(answers(page).locator("em")).to_have_text("one")
    button(page, "Go ahead").click()
    expect(answers(page).last).to_contain_text("Draft two")
    say(page, "yes")
    expect(answers(page).last).to_contain_text("Draft three")
    expect(page.get_by_role("article", name="Message")).to_have_text(["Write", "Go ahead", "Go ahead"])
    button(page, "Stop").click()
    expect(answers(page).last).to_contain_text("Stopped")
    expect(button(page, "Go ahead")).to_have_count(0)


def test_with_the_stream_down_only_the_call_that_is_shown_can_be_approved(page, serve, server):
    paid = []

    @needs_approval
    def pay(to: str) -> str:
        paid.append(to)
        return "Paid"

    server.model("m", [Call("pay", to="José 😀"), Call("pay", to="Eve\u202e\\u00e9")], "Done.")
    site = serve(with_tools(server, pay))
    id = site.converse("Pay both")
    page.route("**/events", lambda route: route.abort())
    enter(page, site, conversation=id)
    expect(answers(page)).to_contain_text('pay({"to": "José 😀"})')
    button(page, "Approve").click()
    expect(button(page, "Approve")).to_have_count(0)
    assert site.call("GET", f"conversations/{id}/turns/2?wait=true").json()["status"] == "waiting"

    say(page, "yes")  # to the first card, which is still the last on the page
    expect(answers(page).last).to_contain_text(r'pay({"to": "Eve\u202e\\u00e9"})')
    expect(box(page)).to_have_value("yes")
    button(page, "Refuse").click()
    page.unroute("**/events")
    expect(answers(page).last).to_have_text("Done.")
    assert paid == ["José 😀"]


def test_someone_with_the_role_decides_from_the_queue(page, serve, server):
    refunded = []

    @needs_approval(by="manager")
    def refund(euros: int) -> str:
        refunded.append(euros)
        return "Refunded"

    server.model("m", Call("refund", euros=50), Call("refund", euros=5000), "Refunded.", "Sorry.")
    site = serve(with_tools(server, refund))
    enter(page, site, conversation=site.converse("Refund me"))
    site.converse("And me", who="ben")
    expect(answers(page)).to_contain_text("manager")
    for name in ("Approve", "Send", "Approvals", "Spend"):
        expect(button(page, name)).to_have_count(0)

    desk = page.context.new_page()
    enter(desk, site, "max")
    button(desk, "Approvals 2").click()
    cards = desk.get_by_role("dialog").get_by_role("listitem")
    expect(cards).to_have_count(2)
    anas, bens = cards.all()
    expect(anas).to_contain_text(re.compile('ana.*"euros": 50}'))
    button(anas, "Approve").dblclick()
    expect(answers(page).last).to_have_text("Refunded.")
    bens.get_by_label("Reason").fill("Too much")
    button(bens, "Refuse").click()
    expect(bens.get_by_role("status")).to_have_text("Refused.")
    expect(desk.locator("#approval-count")).to_be_empty()
    assert refunded == [50]
