import asyncio

import pytest
from autogen.agentchat import a_initiate_group_chat, initiate_group_chat

from autogen import ConversableAgent


@pytest.fixture
def agent(server):
    """`agent("a", "one", "two")` gives those replies, and then its own name in capitals."""

    def build(name, *replies, **settings):
        return ConversableAgent(name, llm_config=server.model(name, *replies, then=name.upper()), **settings)

    return build


@pytest.fixture
def talk(call):
    """Runs a pattern in both styles. The result also has `context`, `last` and `speakers`, the opener left out."""

    def run(pattern, messages="task", max_rounds=20):
        if call.is_async:
            result, context, last = asyncio.run(a_initiate_group_chat(pattern, messages, max_rounds))
        else:
            result, context, last = initiate_group_chat(pattern, messages, max_rounds)
        names = [message.get("name", "-") for message in result.chat_history[1:] if not message.get("tool_calls")]
        result.speakers = " ".join(names).replace("_Group_Tool_Executor", "tools")
        result.context, result.last = context, last
        return result

    return run
