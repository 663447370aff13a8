"""1,000 model turns against a server with a 4,000-token window."""

import pytest
from support import proxy

from tertulia import AssistantAgent, GroupChat, GroupChatManager
from tertulia.context import CompressibleAgent, MessageHistoryLimiter, MessageTokenLimiter, TransformMessages
from tertulia.testing import Call

TURNS, WINDOW = 1000, 4000


@pytest.mark.parametrize("shape", ["pair", "group"])
@pytest.mark.parametrize("way", ["transforms", "compression", "recovery"])
def test_a_thousand_turns(server, way, shape):
    refusals, turns = [], iter(range(1, TURNS + 1))

    def window(request):
        needed = sum(len(message["content"] or "") // 4 + 8 for message in request["messages"])
        if needed > WINDOW:
            refusals.append(needed)
            return f"This model's maximum context length is {WINDOW} tokens. However, you requested {needed} tokens."
        return None

    def answer(request):
        server.requests.clear()  # they would fill the memory
        if request["messages"][0]["content"].startswith("Condense"):
            return "Earlier steps went well."
        assert way == "transforms" or request["messages"][1]["content"].endswith("the task")
        turn = next(turns)
        return Call("look") if turn % 10 == 5 else f"Step {turn} went well. " + "The work goes on as planned. " * 12

    def member(name):
        if way == "compression":
            config = {"mode": "COMPRESS", "trigger_count": 3000}
            return CompressibleAgent(name, llm_config=llm_config, compress_config=config, **unlimited)
        agent = AssistantAgent(name, llm_config=llm_config, **unlimited)
        if way == "transforms":
            limiter = MessageTokenLimiter(max_tokens=2500) if shape == "pair" else MessageHistoryLimiter(20)
            TransformMessages(transforms=[limiter]).add_to_agent(agent)
        return agent

    server.rules.append(window)
    llm_config, unlimited = server.model("small", then=answer), {"max_consecutive_auto_reply": 10**6}
    user = proxy(function_map={"look": lambda: "found"}, default_auto_reply="Go on.", **unlimited)
    if shape == "pair":
        result = user.initiate_chat(member("a"), message="the task", max_turns=TURNS, silent=True)
    else:
        a, b = member("a"), member("b")

        def next_speaker(last, group):
            return user if group.messages[-1].get("tool_calls") else b if last is a else a

        group = GroupChat([user, a, b], max_round=1 + TURNS + TURNS // 10, speaker_selection_method=next_speaker)
        result = user.initiate_chat(GroupChatManager(group), message="the task", silent=True)
    assert result.stop_reason == ("max_turns" if shape == "pair" else "max_round")
    assert result.chat_history[-1]["content"].startswith(f"Step {TURNS} ")
    assert 0 < len(refusals) <= 4 if way == "recovery" else not refusals
