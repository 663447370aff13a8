"""The tests of one file share a browser and a served app. Each has its own team, whose models are scripted."""

import re
import shutil
import threading

import pytest
from page.served import BROWSER_FLAGS, Site, pace
from playwright.sync_api import expect, sync_playwright
from support import missing, proxy

from tertulia import AssistantAgent, Team
from tertulia.store.limits import Limits


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("Chromium is not on PATH.")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)


@pytest.fixture
def page(browser):
    """Any uncaught error, breach of the page's policy or request to another host fails the test."""
    context, faults = browser.new_context(viewport={"width": 1366, "height": 900}, reduced_motion="reduce"), []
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
def release():
    """For a tool to wait on."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    yield site
    site.close()


@pytest.fixture
def serve(shared_site, tmp_path, server):
    """Serves a team: by default one assistant on the model `m`. With limits or settings, it gets an app of its own."""
    own = []

    def solo():
        return Team(proxy(), AssistantAgent("guide", llm_config=server.model("m", max_retries=0)))

    def start(factory=solo, settings=None, **limits):
        if not limits and settings is None:
            shared_site.factory = factory
            return shared_site
        own.append(Site(tmp_path, factory, limits=Limits(**limits), **settings or {}))
        return own[-1]

    yield start
    for site in own:
        site.close()
    shared_site.reset()
