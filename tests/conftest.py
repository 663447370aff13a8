import asyncio
import builtins
import os
import time
from collections import deque
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from support import Clock, ModelServer

from tertulia.models import quirks

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws on the literals in whichever of our modules are loaded, which depends on the earlier tests.
mock.patch.object(providers, "_get_local_constants", providers.Constants).start()


@pytest.fixture(autouse=True)
def _clean_slate(monkeypatch, tmp_path_factory):
    """Each test has an empty current folder and none of the developer's models or keys."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    before = dict(os.environ)
    for name in before:
        if name.endswith("_API_KEY") or name.startswith(("OPENAI_", "AZURE_", "OAI_", "TERTULIA_MODEL", "AUTOGEN_")):
            del os.environ[name]
    quirks.learned.clear()  # a later server may get the same port
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", clock := Clock())
    yield clock
    clock.reset()  # a module that was first imported meanwhile may keep it


@pytest.fixture(params=["sync", "async"])
def call(request):
    """`call(agent.initiate_chat, ...)` runs the method in one test and its `a_` twin in another."""

    def in_style(method, *args, **kwargs):
        if request.param == "sync":
            return method(*args, **kwargs)
        return asyncio.run(getattr(method.__self__, f"a_{method.__name__}")(*args, **kwargs))

    in_style.is_async = request.param == "async"
    return in_style


@pytest.fixture
def typed(monkeypatch):
    """Lines that the person will type. `typed.prompts` is what they were asked."""

    class Keyboard(deque):
        prompts = []

    def answer(prompt=""):
        lines.prompts.append(prompt)
        assert lines, f"Nobody was meant to be asked {prompt!r}"
        return lines.popleft()

    lines = Keyboard()
    monkeypatch.setattr(builtins, "input", answer)
    return lines
