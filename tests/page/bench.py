"""The figures in docs/web-page.md: PYTHONPATH=tests python -m page.bench [TURNS [CHARACTERS]]"""

import shutil
import statistics
import sys
import tempfile
from contextlib import closing

from page.driving import enter, with_tools
from page.served import BROWSER_FLAGS, Site
from playwright.sync_api import sync_playwright
from support import ModelServer

BLOCK = "## Part\n\nSome *words* and `code`.\n\n- one\n- two\n\n```python\nprint(1)\n```\n\n"

OPEN = """async ([id, last, turns]) => {
    const frame = () => new Promise(requestAnimationFrame);
    location.hash = "";
    while (document.querySelector("article")) await frame();
    const began = performance.now();
    location.hash = `c=${id}`;
    const isDrawn = () => document.querySelector("#messages > :last-child")?.textContent.includes(last);
    while (!isDrawn() || document.querySelectorAll(".turn").length < turns) await frame();
    await frame();
    return performance.now() - began;
}"""

STREAM = """async (text) => {
    const { draft } = await import("./static/thread.js");
    const frames = [];
    let last = await new Promise(requestAnimationFrame);
    for (let start = 0; start < text.length; start += 160) {
        draft.add({ draft: "only", text: text.slice(start, start + 160) });
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - last);
        last = now;
    }
    draft.clear();
    return frames;
}"""


def main(turns=250, characters=50_000):
    with (
        ModelServer() as server,
        tempfile.TemporaryDirectory() as folder,
        closing(Site(folder, with_tools(server))) as site,
        sync_playwright() as playwright,
    ):
        server.model("m", *(f"Answer {number}." for number in range(turns)))
        id = site.converse(*(f"Question {number}" for number in range(turns)))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        for who, listed in (("operator", turns), ("ana", 0)):
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            enter(page, site, who)
            times = [round(page.evaluate(OPEN, [id, f"Answer {turns - 1}.", listed])) for _ in range(3)]
            print(f"Open {2 * turns} messages as {who}: {times} ms")
        texts = {"Markdown": BLOCK * 9999, "code": "```python\n" + "x = 1\n" * 99999, "list": "- an item\n" * 99999}
        frames = [frame for text in texts.values() for frame in page.evaluate(STREAM, text[:characters])]
        median, p95 = statistics.median(frames), statistics.quantiles(frames, n=20)[-1]
        print(f"Frames for {', '.join(texts)}: median {median:.0f} ms, p95 {p95:.0f} ms, worst {max(frames):.0f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
