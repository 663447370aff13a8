"""How a model's text is drawn, and what it cannot do."""

from page.driving import answers, box, button, downloaded, enter, say, transcript
from page.served import HOLD
from playwright.sync_api import expect

from tertulia import AssistantAgent, Team, UserProxyAgent

RUN = "window.ran=1"
MARKUP = f"<img src=x onerror={RUN}>"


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
                       "| i | j |", "|-|-|", "#k", "l\r", "$$\nx\n=\n$$"];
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
            return [[text, draft.node.innerHTML, prose(text).innerHTML]];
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


def test_arithmetic_and_prices_stay_as_written_and_formulas_are_typeset(page, serve, server):
    as_written = [
        "3*4*5 = 60, 2**10 and 3**2, (a+b)*(c+d)*e, x**2 + y**2 in __init__.py",
        "It costs $5, or $10 for two: $5-$10 (US$), from $HOME/$USER",
        r"$\frac{$ and $\nonsense$",
    ]
    styled = "**3*4*5** is *it*, **A**ctive 共**3**个 \\[1\\]"
    formulas = r"$a_1*b_1$ \(\sqrt2\) $$\label{message}\ref{x}x^2$$" + "\n\\[\ny\n=\n\\frac12\n\\]"
    server.model("m", "\n\n".join([*as_written, styled, formulas]))
    site = serve()
    enter(page, site, conversation=site.converse("Sums"))
    answer = answers(page)
    expect(answer.locator("math")).to_have_count(4)
    expect(answer.locator(":is(msub, msqrt, msup, mfrac)")).to_have_count(5)
    assert answer.locator("p").all_inner_texts()[:4] == [*as_written, "3*4*5 is it, Active 共3个 [1]"]
    expect(answer.locator("strong, em")).to_have_text(["3*4*5", "it", "A", "3"])
    expect(answer.locator("[id], [href]")).to_have_count(0)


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
    expect(page.locator("#usage").get_by_text(hostile_name)).to_be_attached()
    expect(transcript(page)).to_contain_text(hostile_name)
    for name, text in files.items():
        assert downloaded(page, button(page, f"Download {name}").first) == text

    hrefs = answer.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert hrefs == [f"{site.url}healthz", f"{site.url}pixel.png"]
    assert not [url for url in asked if url.endswith(("pixel.png", "/x"))]
    expect(page.locator("body :is(script, iframe, [onerror], [onload], [onclick], [onmouseover])")).to_have_count(0)
    assert page.evaluate("window.ran") is None
    assert page.context.pages == [page]
