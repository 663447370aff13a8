"""Turns: reloads, lost connections, failures, stops and forks."""

import re

from page.driving import (
    answers,
    box,
    button,
    enter,
    listed,
    say,
    transcript,
    with_tools,
)
from page.served import HOLD
from playwright.sync_api import expect
from support import Raw, Refuse

from tertulia.testing.scripted import Call
from tertulia.tools import needs_approval


def test_a_turn_outlives_a_reload_and_can_be_stopped(page, serve, server, gate):
    server.model("m", f"Wait {HOLD} for ever", "Again")
    enter(page, serve())
    say(page, "First")
    expect(page.locator("#draft")).to_contain_text(HOLD)
    say(page, "Second")  # not while a turn runs
    page.reload()
    expect(page.locator("#draft")).to_have_text(f"Wait {HOLD}")
    expect(page.locator("#progress")).to_have_text("Thinking")
    expect(box(page)).to_have_value("Second")
    button(page, "Stop").click()
    expect(answers(page)).to_have_text(f"Wait {HOLD}Stopped by you.")
    expect(box(page)).to_be_focused()
    box(page).press("Enter")
    expect(page.get_by_role("article")).to_have_text(["First", re.compile("Stopped"), "Second", "Again"])


def test_a_lost_connection_resumes_from_the_last_event(page, serve, server, gate):
    server.model("m", "One", f"Two {HOLD} three", "Four")
    site = serve()
    enter(page, site)
    say(page, "a")
    expect(answers(page)).to_have_text("One")
    say(page, "b")
    expect(page.locator("#draft")).to_contain_text(HOLD)
    site.cut()
    expect(page.get_by_text("Connection lost")).to_be_visible()
    gate.set()
    site.is_down = False
    expect(page.get_by_role("article")).to_have_text(["a", "One", "b", f"Two {HOLD} three"])
    expect(page.get_by_text("Connection lost")).to_be_hidden()
    assert site.resumed_from[0] < site.resumed_from[-1]

    keys = []

    def lose_the_request_and_then_the_receipt(route):
        keys.append(route.request.headers["idempotency-key"])
        if len(keys) == 2:
            route.fetch()
        route.abort()

    page.route("**/messages?*", lose_the_request_and_then_the_receipt)
    say(page, "c")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    box(page).press("Enter")
    expect(answers(page).last).to_have_text("Four")
    expect(box(page)).to_have_value("")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert keys[0] == keys[1]


def test_refusals_say_why_lose_nothing_and_leave_no_empty_conversation(page, serve, server):
    server.model("m", "Fine")
    site = serve(body_bytes=500, file_bytes=100, per_minute=6)
    enter(page, site)
    say(page, "x" * 600)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("too large.*500 bytes"))
    expect(box(page)).to_have_value("x" * 600)
    page.locator("#chooser").set_input_files({"name": "big.csv", "mimeType": "text/csv", "buffer": b"x" * 200})
    say(page, "Short")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("big.csv.*too large.*100"))
    assert site.call("GET", "conversations").json()["conversations"] == []
    button(page, "Remove big.csv").click()
    box(page).press("Enter")
    expect(answers(page)).to_have_text("Fine")
    while site.call("POST", "conversations").is_success:
        pass
    say(page, "One too many")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"in \d+ s"))
    expect(box(page)).to_have_value("One too many")


def test_a_failure_gives_its_cause_names_what_ran_and_is_retried_with_no_second_copy(page, serve, server):
    charges = []

    @needs_approval
    def charge(euros: int) -> str:
        charges.append(euros)
        return "Charged"

    causes = {401: "key", 429: "rate limit", 400: "refused the request"}
    server.model("m", Call("charge", euros=5), *(Refuse(status, "secret cause") for status in causes), "Paid.")
    enter(page, serve(with_tools(server, charge)))
    say(page, "Pay")
    button(page, "Approve").click()
    for cause in causes.values():
        expect(answers(page).last).to_contain_text(cause)
        expect(page.get_by_text("charge finished").first).to_be_visible()
        button(page, "Try again").click()
    expect(answers(page).last).to_have_text("Paid.")
    expect(button(page, "Try again")).to_have_count(0)
    expect(page.get_by_role("article", name="Message")).to_have_text(["Pay", "yes"])
    expect(page.get_by_text("charge finished")).to_have_count(1)  # though each retry replayed it
    assert charges == [5]
    assert "secret cause" not in page.content()


def test_a_hung_model_and_a_cut_off_answer_are_called_what_they_are(page, serve, server, release):
    def cut_off(request):
        choice = {"index": 0, "delta": {"role": "assistant", "content": "It begins"}, "finish_reason": "length"}
        return Raw([{"id": "1", "model": "m", "choices": [choice]}])

    server.model("m", cut_off, lambda request: release.wait(30) and "Too late")
    enter(page, serve())
    say(page, "Long")
    expect(answers(page)).to_contain_text(re.compile("It begins.*cut off"))

    enter(page, serve(seconds=2), "operator")
    say(page, "Slow")
    expect(answers(page).last).to_contain_text(re.compile("The model (had not answered|did not answer in time)"))
    expect(transcript(page).get_by_text("The model failed for guide")).to_be_visible()


def test_a_spent_budget_is_named(page, serve, server):
    def look() -> str:
        return "Seen"

    server.model("m", Call("look"))
    site = serve(with_tools(server, look), tokens=100)
    enter(page, site, conversation=site.converse("Look"))
    expect(answers(page)).to_contain_text("reached its token limit")
    expect(page.get_by_text("look was stopped")).to_be_visible()


def test_a_stop_in_a_tool_names_the_call_and_then_whether_it_finished(page, serve, server, release):
    def ship(box: int) -> str:
        release.wait(30)
        return "Shipped"

    server.model("m", Call("ship", box=7))
    site = serve(with_tools(server, ship))
    enter(page, site)
    say(page, "Ship it")
    thread = page.get_by_label("Messages")
    expect(thread.get_by_text("ship is running")).to_be_visible()
    page.reload()
    expect(thread.get_by_text("ship is running")).to_be_visible()
    site.call("POST", f"conversations/{page.url.split('=')[1]}/cancel", "operator")
    expect(answers(page)).to_contain_text("Stopped by")
    expect(answers(page)).not_to_contain_text("by you")
    expect(thread.get_by_text("ship was still running")).to_be_visible()
    release.set()
    for _ in ("live", "from the store"):
        expect(thread.get_by_text("ship finished")).to_be_visible()
        expect(thread.get_by_text("still running")).to_have_count(0)
        page.reload()


def test_editing_and_asking_again_fork_and_leave_the_original(page, serve, server):
    server.model("m", "One", "Two", "Deux", "Zwei")
    site = serve()
    original = site.converse("a", "b")
    enter(page, site, conversation=original)
    button(page, "Edit this message").last.click()
    page.get_by_label("Edited message").fill("In French")
    page.keyboard.press("Enter")
    expect(page.get_by_role("article")).to_have_text(["a", "One", "In French", "Deux"])
    assert "Two" not in server.prompt("m")
    button(page, "Ask again, in a copy").last.click()
    expect(page.get_by_role("article")).to_have_text(["a", "One", "In French", "Zwei"])
    expect(listed(page)).to_have_count(3)
    listed(page).last.click()
    expect(page.get_by_role("article")).to_have_text(["a", "One", "b", "Two"])


def test_a_long_conversation_opens_at_its_end_and_draws_the_rest_on_request(page, serve, server):
    server.model("m", *(f"Answer {number}" for number in range(25)))
    site = serve()
    enter(page, site, "operator", site.converse(*(f"Question {number}" for number in range(25))))
    expect(answers(page).last).to_be_in_viewport()
    expect(page.get_by_role("article")).to_have_count(40)
    expect(transcript(page).get_by_text("Answer 24")).to_be_in_viewport()
    expect(page.get_by_placeholder("Only ana can write here")).to_be_disabled()
    button(page, "Show earlier messages").click()
    expect(page.get_by_role("article")).to_have_count(50)
    expect(page.get_by_label("Messages").get_by_text("Question 5")).to_be_in_viewport()
    page.get_by_text("Turn 1", exact=False).first.click()
    expect(transcript(page).get_by_text("Answer 0")).to_be_visible()


def test_a_click_counts_while_the_last_receipt_is_still_on_its_way(page, serve, server):
    server.model("m", Refuse(401), Refuse(429), "Here")
    site, held = serve(), []
    enter(page, site, conversation=site.converse("Hello"))
    page.route("**/retry?*", lambda route: held.append((route, route.fetch())), times=1)
    button(page, "Try again").click()
    expect(answers(page).last).to_contain_text("rate limit")
    button(page, "Try again").click()
    while not held:
        page.wait_for_timeout(10)
    route, receipt = held[0]
    route.fulfill(response=receipt)
    expect(answers(page).last).to_have_text("Here")
