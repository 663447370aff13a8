"""Signing in and out, the list of conversations, and /docs."""

import re
import subprocess
import sys

from page.driving import (
    answers,
    box,
    button,
    enter,
    listed,
    refresh_lists,
    say,
    tab_to,
)
from page.served import KEYS
from playwright.sync_api import expect


def test_the_printed_link_signs_in_and_leaves_the_address_bar(page, server, monkeypatch):
    server.model("m", "Hello from **the team**.\n\nTERMINATE")
    for name in ("TERTULIA_API_KEYS", "TERTULIA_OPERATOR_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    command = [sys.executable, "-m", "tertulia", "serve", "coder", "--port", "0", "--model", "openai:m"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, key = process.stdout.readline().split()[-1].split("#key=")
            page.goto(f"{url}#key={key}")
            expect(box(page)).to_be_focused()
            assert page.url == url
            say(page, "Hello")
            expect(answers(page).locator("strong")).to_have_text("the team")
            page.reload()
            expect(answers(page)).to_have_text("Hello from the team.")
            button(page, "Sign out").click()
            expect(page.get_by_label("Access key")).to_be_focused()
            assert key not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
        finally:
            process.kill()


def test_a_refused_key_is_explained_and_what_was_typed_survives(page, serve):
    site = serve()
    page.goto(site.url)
    key = page.get_by_label("Access key")
    key.fill("wröng ключ")
    key.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
    key.fill(f" {KEYS['ana']} ")
    key.press("Enter")
    expect(box(page)).to_be_focused()

    site.keys["ana"] = "new-key"
    say(page, "Do not lose this")
    expect(page.get_by_role("alert")).to_contain_text("no longer accepted")
    key.fill("new-key")
    page.get_by_label("Remember on this device").check()
    key.press("Enter")
    expect(box(page)).to_have_value("Do not lose this")
    other_tab = page.context.new_page()
    other_tab.goto(site.url)
    expect(box(other_tab)).to_be_focused()


def remember(page, site, who):
    page.goto(site.url)
    page.get_by_label("Remember on this device").check()
    page.get_by_label("Access key").fill(KEYS[who])
    button(page, "Sign in").click()
    expect(box(page)).to_be_focused()


def test_signing_out_reaches_every_tab_and_a_link_displaces_a_remembered_key(page, serve):
    site = serve()
    away = page.context.new_page()
    enter(away, site)
    box(away).fill("Private")
    away.goto(f"{site.url}healthz")  # it misses the sign-out, as a closed or sleeping tab does
    remember(page, site, "ana")
    second = page.context.new_page()
    second.goto(site.url)
    expect(second.locator("#me")).to_contain_text("ana")
    button(page, "Sign out").click()
    away.goto(site.url)
    for tab in (page, second, away):
        expect(tab.get_by_label("Access key")).to_be_visible()
        assert not re.search("ana-key|Private", tab.evaluate("JSON.stringify([sessionStorage, localStorage])"))

    remember(page, site, "ana")
    second.goto(f"{site.url}#key=wrong")
    expect(second.get_by_role("alert")).to_contain_text("not accepted")
    expect(page.locator("#me")).to_contain_text("ana")
    enter(second, site, "ben")
    expect(page.get_by_label("Access key")).to_be_visible()
    second.reload()
    expect(second.locator("#me")).to_contain_text("ben")


def test_the_list_pages_and_deletes_by_keyboard_on_a_small_screen(page, serve, server):
    server.model("m", then="x" * 300 + "\n\n```\n" + "y" * 300 + "\n```")
    site = serve()
    oldest, others = site.converse("Oldest"), site.converse("Not hers", who="ben")
    for _ in range(31):
        site.converse()
    page.set_viewport_size({"width": 360, "height": 700})
    enter(page, site, conversation=others)
    expect(page.get_by_role("alert")).to_contain_text("not yours")

    tab_to(page, button(page, "Show conversations"), "Shift+Tab")
    page.keyboard.press("Enter")
    links = listed(page)
    expect(links).to_have_count(30)
    button(page, "Show older conversations").press("Enter")
    expect(links).to_have_count(32)
    site.call("PATCH", f"conversations/{oldest}", json={"title": "Oldest of all"})
    refresh_lists(page)
    expect(links.last).to_contain_text("Oldest of all")
    links.last.focus()
    page.keyboard.press("Enter")
    expect(answers(page)).to_be_visible()
    expect(page.get_by_role("navigation")).to_be_hidden()
    assert page.get_by_label("Messages").evaluate("pane => pane.scrollWidth <= pane.clientWidth")

    button(page, "Show conversations").press("Enter")
    button(page, "Delete Oldest of all").press("Enter")
    expect(button(page, "Keep it")).to_be_focused()
    page.keyboard.press("Escape")
    expect(button(page, "Delete Oldest of all")).to_be_focused()
    assert site.call("GET", f"conversations/{oldest}").status_code == 200
    page.keyboard.press("Enter")
    button(page, "Delete").press("Enter")
    expect(page.get_by_text("What shall we work on?")).to_be_visible()
    expect(page.get_by_text("Conversation deleted")).to_be_attached()
    assert site.call("GET", f"conversations/{oldest}").status_code == 404


def test_an_application_that_signs_people_in_by_cookie_needs_no_key(page, serve):
    site = serve()
    page.context.add_cookies([{"name": "session", "value": KEYS["ben"], "url": site.url}])
    page.goto(site.url)
    expect(page.locator("#me")).to_contain_text("ben")
    expect(button(page, "Sign out")).to_have_count(0)


def test_conversations_are_found_by_their_words_and_renamed(page, serve, server):
    server.model("m", "See the Château.", "Take the tram.")
    site = serve()
    site.converse("Paris")
    enter(page, site)
    say(page, "Lisbon")  # the answer is instant
    expect(answers(page)).to_have_text("Take the tram.")
    expect(page.get_by_role("heading", level=1)).to_have_text("Lisbon")
    button(page, "Rename").click()
    page.keyboard.type("Summer <b>trip\n")
    expect(page).to_have_title("Summer <b>trip · Tertulia")
    for words, titles in (("CHÂTEAU", ["Paris"]), ("summer", ["Summer <b>trip"]), ("nowhere", [])):
        page.get_by_role("searchbox").fill(words)
        expect(listed(page).locator(".name")).to_have_text(titles)
    expect(page.get_by_text("No conversation matches.")).to_be_visible()
    expect(page.get_by_label("Status")).to_be_hidden()


def test_a_failed_load_can_be_tried_again_and_a_deleted_conversation_is_left(page, serve, server):
    server.model("m", "Here")
    site = serve()
    id = site.converse("Hello")
    enter(page, site)
    site.is_down = True
    page.goto(f"{site.url}#c={id}")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("could not be loaded.*502"))
    site.is_down = False
    button(page, "Try again").click()
    expect(answers(page)).to_have_text("Here")

    box(page).fill("Unsent")
    site.call("DELETE", f"conversations/{id}")
    expect(page.get_by_role("alert")).to_contain_text("has been deleted")
    expect(page.get_by_role("article")).to_have_count(0)
    expect(listed(page)).to_have_count(0)
    assert "Unsent" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_the_reference_sends_requests_and_describes_every_answer(page, serve, server):
    server.model("m", "Hello from the team")
    site = serve()

    def route(name):
        node = page.locator(".route").filter(has=page.locator("summary", has_text=re.compile(f"^{re.escape(name)}$")))
        node.locator("summary").click()
        return node

    page.goto(f"{site.url}docs")
    create = route("POST /conversations")
    button(create, "Send").click()
    expect(create.get_by_role("status")).to_contain_text("401")
    page.get_by_label("Access key").fill(KEYS["ana"])
    button(create, "Send").click()
    expect(create.get_by_role("status")).to_contain_text('"owner": "ana"')
    id = re.search("[0-9a-f]{32}", create.get_by_role("status").inner_text())[0]

    events, send = route("GET /conversations/{id}/events"), route("POST /conversations/{id}/messages")
    expect(send.get_by_label("Body")).to_have_value(re.compile('"content"'))
    send.get_by_label("Body").fill('{"content": "Hi"}')
    for form in (events, send):
        form.locator("[name=id]").fill(id)
        button(form, "Send").click()
    for form in (events, send):
        expect(form.get_by_role("status")).to_contain_text("Hello from the team")
    button(events, "Stop").click()
    expect(events.get_by_role("status")).to_contain_text("Stopped.")

    undescribed = [
        f"{method} {path}"
        for path, methods in site.call("GET", "openapi.json").json()["paths"].items()
        for method, operation in methods.items()
        for status, response in operation["responses"].items()
        if response.get("content", {}).get("application/json", {}).get("schema") == {}
    ]
    assert undescribed == []
