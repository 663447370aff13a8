"""The web page, in Chromium, against a real served team whose model is scripted."""

import re
import runpy
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import Refuse, missing, proxy

from tertulia import AssistantAgent, GroupChat, GroupChatManager, UserProxyAgent, register_function
from tertulia.store.limits import Limits
from tertulia.teams import Team
from tertulia.testing.scripted import Call
from tertulia.tools import needs_approval

_helpers = runpy.run_path(str(Path(__file__).with_name("page_site.py")))
HOLD, KEYS, Site, pace = (_helpers[name] for name in ("HOLD", "KEYS", "Site", "pace"))

RUN = "window.ran=1"
MARKUP = f"<img src=x onerror={RUN}>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("Chromium is not on PATH.")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """Any uncaught error, breach of the page's policy or request to another host fails the test."""
    context, faults = browser.new_context(viewport={"width": 1400, "height": 800}), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    context.on("request", lambda r: re.match(r"(blob:)?http://127\.0\.0\.1:", r.url) or faults.append(r.url))
    yield context.new_page()
    context.close()
    assert not faults


@pytest.fixture
def gate(server):
    gate = pace(server)
    yield gate
    gate.set()


@pytest.fixture
def serve(tmp_path, server):
    """Serves a team: by default one assistant, whose answers stream, on the model `m`."""
    sites = []

    def solo():
        return Team(proxy(), AssistantAgent("guide", llm_config=server.model("m")))

    def start(factory=solo, **limits):
        sites.append(Site(factory, tmp_path, Limits(**limits)))
        return sites[-1]

    yield start
    for site in sites:
        site.close()


def enter(page, site, who="ana", conversation=None):
    page.goto(f"{site.url}#key={KEYS[who]}")
    expect(box(page)).to_be_focused()
    if conversation:
        page.goto(f"{site.url}#c={conversation}")


def box(page):
    return page.get_by_role("textbox", name="Message")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def say(page, text):
    box(page).fill(text)
    box(page).press("Enter")


def answers(page):
    return page.get_by_role("article", name="Answer")


def tab_to(page, target, key="Tab"):
    for _ in range(20):
        page.keyboard.press(key)
        if target.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"The keyboard cannot reach {target}")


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
            assert page.evaluate("sessionStorage.length + localStorage.length") == 0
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

    site.change_keys({"ana": "new-key"})
    say(page, "Do not lose this")
    expect(page.get_by_role("alert")).to_contain_text("no longer accepted")
    key.fill("new-key")
    page.get_by_label("Remember on this device").check()
    key.press("Enter")
    expect(box(page)).to_have_value("Do not lose this")
    other_tab = page.context.new_page()
    other_tab.goto(site.url)
    expect(box(other_tab)).to_be_focused()


def test_an_answer_streams_as_markdown_and_its_code_can_be_copied(page, serve, server, gate):
    code = 'if a < b:\n\n    print("hi")'
    text = f"# Plan\n\n1. one\n\n2. two\n\n```python\n{code}\n```\n\n| a | b |\n|-|-:|\n| R&amp;D | 2 |\n\nSo {HOLD}"
    server.model("m", f"{text} on.\n\nTERMINATE")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    enter(page, serve())
    say(page, "Plan <b>it</b>")
    expect(page.locator("#draft")).to_contain_text(HOLD)
    expect(button(page, "Stop")).to_be_visible()
    expect(box(page)).to_have_value("")
    streamed = page.locator("#draft").inner_html()
    gate.set()

    answer = answers(page)
    expect(answer).to_contain_text(f"So {HOLD} on.")
    assert answer.locator(".prose").inner_html() == streamed.replace(HOLD, f"{HOLD} on.")
    expect(page.locator("#draft")).to_be_empty()
    expect(answer.get_by_role("heading")).to_have_text("Plan")
    expect(answer.get_by_role("listitem")).to_have_text(["one", "two"])
    expect(answer.get_by_role("cell")).to_have_text(["R&D", "2"])
    expect(answer.locator("[data-scope=keyword]")).to_have_text("if")
    expect(page.get_by_role("heading", level=1)).to_have_text("Plan <b>it</b>")
    button(page, "Copy code").click()
    expect(button(page, "Copy code")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == code
    expect(page.get_by_text("Inside the team").filter(visible=True)).to_have_count(0)


def test_markdown_is_the_same_however_it_is_split(page, serve):
    enter(page, serve())
    differing = page.evaluate(
        r"""async () => {
        const { Draft, prose } = await import("./static/markdown.js");
        const lines = ["", "", "text *a*", "- b", "  - c", "1. d", "12. e", "# f", "```", "    g", "> h", "---", "===",
                       "| i | j |", "|-|-|", "#k", "l\r"];
        let seed = 1;
        const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
        const outcomes = await Promise.all(Array.from({ length: 60 }, async () => {
            const text = Array.from({ length: 14 }, () => lines[random(lines.length)]).join("\n");
            const draft = new Draft(document.createElement("div"));
            for (const piece of text.match(new RegExp(`[^]{1,${4 + random(9)}}`, "g"))) {
                draft.add({ draft: 1, text: piece });
                await new Promise((resolve) => setTimeout(resolve, 35));
            }
            for (let tries = 0; tries < 100; tries++) {
                if (draft.node.innerHTML === prose(text).innerHTML) return [];
                await new Promise((resolve) => setTimeout(resolve, 50));
            }
            return [text];
        }));
        return outcomes.flat();
    }"""
    )
    assert differing == []


def test_absurd_nesting_is_flattened_and_keeps_its_words(page, serve, server):
    server.model("m", "*a **b " * 1500 + "middle" + " c** d*" * 1500)
    site = serve()
    enter(page, site, conversation=site.converse("Nest"))
    expect(answers(page)).to_have_text("a b " * 1500 + "middle" + " c d" * 1500)
    assert answers(page).locator("em").count() < 50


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
    expect(answers(page)).to_have_text("Stopped.")
    expect(box(page)).to_be_focused()
    box(page).press("Enter")
    expect(page.get_by_role("article")).to_have_text(["First", "Stopped.", "Second", "Again"])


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
    assert site.resumed_from[0] == 0 < site.resumed_from[-1]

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


def test_refusals_and_a_failed_turn_say_why_and_lose_nothing(page, serve, server):
    server.model("m", Refuse(400, "secret cause"), "Better")
    enter(page, serve(body_bytes=500, per_minute=3))
    say(page, "x" * 600)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("too long.*500 bytes"))
    expect(box(page)).to_have_value("x" * 600)
    say(page, "Short")
    expect(answers(page)).to_contain_text("could not answer")
    assert "secret cause" not in page.content()
    button(page, "Try again").click()
    expect(answers(page).last).to_have_text("Better")
    expect(button(page, "Try again")).to_have_count(0)
    say(page, "One too many")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"in \d+ s"))
    expect(box(page)).to_have_value("One too many")


def test_a_call_is_corrected_refused_and_approved_by_keyboard(page, serve, server):
    booked, release = [], threading.Event()

    @needs_approval
    def book(nights: int) -> str:
        booked.append(nights)
        release.wait(30)
        return "ok"

    def team():
        user, guide = proxy(), AssistantAgent("guide", llm_config=server.model("m"))
        register_function(book, caller=guide, executor=user, description="Book a room")
        return Team(user, guide)

    server.model("m", *(Call("book", nights=nights) for nights in (9, 3, 2)), "Booked. TERMINATE")
    enter(page, serve(team))
    page.keyboard.type("A room\n")
    expect(answers(page)).to_contain_text('book({"nights": 9})')
    page.keyboard.type("Fewer nights\n")
    expect(answers(page).last).to_contain_text('book({"nights": 3})')
    assert "Fewer nights" in server.prompt("m")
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

    server.model("m", "Draft *one*", "Draft two")
    enter(page, serve(team))
    say(page, "Write")
    expect(answers(page).locator("em")).to_have_text("one")
    button(page, "Go ahead").click()
    expect(answers(page).last).to_contain_text("Draft two")
    button(page, "Stop").click()
    expect(answers(page).last).to_contain_text("Stopped.")
    expect(button(page, "Go ahead")).to_have_count(0)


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
    links = page.get_by_role("navigation").get_by_role("link")
    expect(links).to_have_count(30)
    button(page, "Show older conversations").press("Enter")
    expect(links).to_have_count(32)
    tab_to(page, links.last)
    page.keyboard.press("Enter")
    expect(answers(page)).to_be_visible()
    expect(page.get_by_role("navigation")).to_be_hidden()
    assert page.get_by_label("Messages").evaluate("pane => pane.scrollWidth <= pane.clientWidth")

    button(page, "Show conversations").press("Enter")
    button(page, "Delete Oldest").press("Enter")
    expect(button(page, "Keep it")).to_be_focused()
    page.keyboard.press("Escape")
    expect(button(page, "Delete Oldest")).to_be_focused()
    assert site.call("GET", f"conversations/{oldest}").status_code == 200
    page.keyboard.press("Enter")
    button(page, "Delete").press("Enter")
    expect(page.get_by_text("What shall we work on?")).to_be_visible()
    assert site.call("GET", f"conversations/{oldest}").status_code == 404


def test_a_long_conversation_opens_at_its_end_and_draws_the_rest_on_request(page, serve, server):
    server.model("m", *(f"Answer {number}" for number in range(25)))
    site = serve()
    enter(page, site, "operator", site.converse(*(f"Question {number}" for number in range(25))))
    expect(answers(page).last).to_be_in_viewport()
    expect(page.get_by_role("article")).to_have_count(40)
    expect(page.get_by_label("Inner transcript").get_by_text("Answer 24")).to_be_in_viewport()
    expect(page.get_by_placeholder("Only ana can write here")).to_be_disabled()
    button(page, "Show earlier messages").click()
    expect(page.get_by_role("article")).to_have_count(50)
    expect(page.get_by_label("Messages").get_by_text("Question 5")).to_be_in_viewport()
    page.get_by_text("Turn 1", exact=False).first.click()
    expect(page.get_by_label("Inner transcript").get_by_text("Answer 0")).to_be_visible()


def test_the_operator_watches_who_speaks_why_and_at_what_cost(page, serve, server, gate):
    def team():
        guide, scout = (AssistantAgent(n, llm_config=server.model(n, price=[1, 2])) for n in ("guide", "scout"))
        group = GroupChat([guide, scout, proxy("idle")], first_speaker=guide, allow_repeat_speaker=False)
        return Team(proxy(), GroupChatManager(group, llm_config=server.model("chooser")), answer_from=guide)

    server.model("guide", "Scout, look.", "Go north. TERMINATE")
    server.model("scout", f"Inner {HOLD} talk")
    server.model("chooser", "scout", "guide")
    enter(page, serve(team), "operator")
    say(page, "Where to?")
    transcript, graph = page.get_by_label("Inner transcript"), page.get_by_role("img", name="Speakers")
    expect(transcript.locator(".live")).to_contain_text(re.compile(f"scout.*Inner {HOLD}"))
    expect(graph.locator(".current")).to_contain_text("scout")
    gate.set()
    expect(answers(page)).to_have_text("Go north.")

    for _ in ("live", "from the store"):
        speeches = transcript.locator(".speech")
        expect(speeches.locator(".agent")).to_have_text(["user", "guide", "scout", "guide"])
        expect(speeches.nth(2)).to_contain_text(re.compile(r"chosen by the selector\+\d.*talk.*selection.*110 tokens"))
        expect(graph).to_have_accessible_name(re.compile("idle.*scout followed guide 1×"))
        cells = page.get_by_role("row", name="guide").get_by_role("cell")
        expect(cells).to_have_text(["2", "200", "20", "$0.2400", re.compile(r"[\d.]+ s")])
        expect(page.get_by_role("row", name="Total")).to_contain_text("unknown")  # the chooser has no price
        page.reload()


def test_no_text_name_or_file_can_run_script(page, serve, server):
    """With the policy off, so that the page is shown to be safe by itself."""
    hostile_name = f"<svg/onload={RUN}>"
    files = {
        "page.html": f"<script>opener.ran={RUN}</script>",
        "art.svg": f'<svg xmlns="http://www.w3.org/2000/svg" onload="{RUN}"/>',
        "fake.png": f"<script>{RUN}</script>",
        f'"{MARKUP} #%?.txt': "text",
    }
    program = (
        f"```python\nfor name, text in {files!r}.items():\n    open(name, 'w').write(text)\nprint({MARKUP!r})\n"
        "from PIL import Image\nImage.new('RGB', (30, 20)).save('a plot.png')\n```"
    )

    def team():
        user = UserProxyAgent(hostile_name, human_input_mode="NEVER")
        return Team(user, AssistantAgent("<b/onclick=x>", llm_config=server.model("m")))

    site = serve(team)
    lines = [
        MARKUP,
        f"<script>{RUN}</script><iframe srcdoc='{MARKUP}'></iframe>",
        f"[a](javascript:{RUN}) [b](JaVa&#83;cript:{RUN}) <javascript:{RUN}> [c](data:text/html,x) [d](../../me)",
        f'[fine]({site.url}healthz "\\" onmouseover={RUN} ") ![remote]({site.url}pixel.png) ![mine](<a plot.png>)',
        f"![x](art.svg) ![y](data:image/png;base64,AAAA)\n\n~~~{hostile_name}\n{MARKUP}\n~~~\n\nTERMINATE",
    ]
    server.model("m", program, "\n\n".join(lines))

    def without_policy(route):
        route.fulfill(content_type="text/html", body=route.fetch().body())

    asked = []
    page.route(site.url, without_policy)
    page.on("request", lambda request: asked.append(request.url))
    enter(page, site, "operator")
    say(page, MARKUP)
    answer = answers(page)
    expect(answer).to_contain_text(MARKUP)
    expect(answer.get_by_role("img", name="mine")).to_have_js_property("naturalWidth", 30)
    expect(answer.locator("img")).to_have_count(1)
    expect(page.get_by_role("row", name=hostile_name)).to_be_visible()
    expect(page.get_by_label("Inner transcript")).to_contain_text(hostile_name)
    for name, text in files.items():
        with page.expect_download() as download:
            button(page, f"Download {name}").click()
        assert Path(download.value.path()).read_text() == text

    hrefs = answer.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert hrefs == [f"{site.url}healthz", f"{site.url}pixel.png"]
    assert not [url for url in asked if url.endswith(("pixel.png", "/x"))]
    expect(page.locator("body :is(script, iframe, [onerror], [onload], [onclick], [onmouseover])")).to_have_count(0)
    assert page.evaluate("window.ran") is None
    assert page.context.pages == [page]
