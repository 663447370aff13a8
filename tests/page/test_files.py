"""Files in and out, and the code that makes them."""

from page.driving import answers, box, button, downloaded, enter, say, with_code
from page.served import HOLD
from PIL import Image
from playwright.sync_api import expect
from support import Refuse


def drawing(**widths):
    """A reply whose code saves pictures, which a test can tell apart by their widths."""
    lines = [f"Image.new('RGB', ({width}, 9)).save({path!r})" for path, width in widths.items()]
    return "\n".join(
        ["```python", "import os", "from PIL import Image", "os.makedirs('v2', exist_ok=True)", *lines, "```"]
    )


def test_each_answer_keeps_its_own_files_and_finds_those_that_it_names(page, serve, server):
    server.model("m", drawing(**{"chart.png": 10, "old.png": 11}), "First ![first](chart.png)")
    server.model("m", drawing(**{"lost.png": 12}), Refuse(400))
    named = (
        "![a](v2/chart.png) ![b](./chart.png) ![c](sandbox:/mnt/data/old.png) ![d](lost.png) [e](old.png) ![f](no.png)"
    )
    server.model("m", drawing(**{"chart.png": 20, "v2/chart.png": 21}), named)
    site = serve(with_code(server))
    enter(page, site, conversation=site.converse("Draw", "Fail", "Redraw"))
    for name, width in {"first": 10, "a": 21, "b": 20, "c": 11, "d": 12}.items():
        expect(page.get_by_role("img", name=name, exact=True)).to_have_js_property("naturalWidth", width)
    expect(answers(page).last.locator("img")).to_have_count(4)
    expect(answers(page).last.locator(".link")).to_have_text("e")
    expect(answers(page).last).to_contain_text("[Image: f]")
    for control, width in zip(button(page, "Download chart.png").all(), (10, 20), strict=True):
        with page.expect_download() as download:
            control.click()
        assert Image.open(download.value.path()).width == width
    button(page, "Files").click()
    expect(page.get_by_role("dialog").locator(".file")).to_have_text(
        ["chart.png", "lost.png", "old.png", "v2/chart.png"]
    )


def test_code_is_folded_as_it_runs_and_stays_with_its_answer(page, serve, server, gate):
    server.model("m", "Here:\n```python\nprint(6 * 7)\n```", f"The code {HOLD} above ran correctly.")
    enter(page, serve(with_code(server)))
    say(page, "Show me code")
    steps = page.locator(".steps").filter(visible=True)
    expect(page.locator("#draft")).to_contain_text(HOLD)
    expect(steps.get_by_text("Code · 1 line")).to_be_visible()
    steps.get_by_text("The code finished").click()
    expect(steps.get_by_text("42")).to_be_visible()
    gate.set()
    for _ in ("live", "from the store"):
        expect(answers(page)).to_have_text(f"The code {HOLD} above ran correctly.")
        expect(steps.get_by_text("print(6 * 7)")).to_be_visible()
        expect(steps).not_to_contain_text("correctly")
        page.reload()


def test_files_are_chosen_dropped_and_pasted_and_go_with_a_message_that_is_asked_again(page, serve, server):
    citation = "[Read](/some/prefix/conversations/0/files/A%C3%B1o%20%231.csv#page=2)"
    server.model("m", f"{citation} them.", f"{citation} them again.")
    enter(page, serve())
    with page.expect_file_chooser() as chooser:
        button(page, "Attach files").click()
    chooser.value.set_files({"name": "Año #1.csv", "mimeType": "text/csv", "buffer": b"chosen"})
    box(page).evaluate(
        """box => {
        const holding = (text) => {
            const data = new DataTransfer();
            data.items.add(new File([text], "note.txt"));
            return data;
        };
        box.dispatchEvent(new DragEvent("drop", { dataTransfer: holding("dropped"), bubbles: true }));
        box.dispatchEvent(new ClipboardEvent("paste", { clipboardData: holding("pasted") }));
    }"""
    )
    attached = page.get_by_label("Attached files").get_by_role("listitem")
    expect(attached).to_contain_text(["Año #1.csv", "note.txt", "note-2.txt"])
    say(page, "Read these")
    for answer in ("Read them.", "Read them again."):
        expect(answers(page)).to_have_text(answer)
        expect(attached).to_have_count(0)
        assert all(text in server.prompt("m") for text in ("Año #1.csv", "chosen", "dropped", "pasted"))
        assert downloaded(page, button(page, "Download note-2.txt")) == "pasted"
        assert downloaded(page, button(answers(page), "Download Año #1.csv")) == "chosen"
        if answer == "Read them.":
            button(page, "Ask again, in a copy").click()
