import pytest

from autogen import AssistantAgent


@pytest.fixture
def bot(server):
    """`bot("one", "two")` is an assistant whose model gives those replies."""

    def build(*replies, name="bot", then=None, llm=None, **settings):
        return AssistantAgent(name, llm_config=server.model(name, *replies, then=then, **(llm or {})), **settings)

    return build
