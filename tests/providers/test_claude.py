"""Claude's thinking and its prompt cache, at Anthropic and on Bedrock."""

import json

import pytest
from providers.wires import KEY
from support import Raw, Refuse, proxy, streamed_or_not

from tertulia import AssistantAgent, Conversation, OpenAIWrapper, Team, register_function
from tertulia.testing import Call
from tertulia.usage import Usage

HELLO = [{"role": "user", "content": "Hello"}]
MODELS = {"anthropic": "claude-sonnet-5", "bedrock": "us.anthropic.claude-sonnet-4-6"}
BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


@pytest.fixture(params=MODELS)
def claude(request, serve):
    api = serve(request.param)
    api.wire.path, api.name = ".*", MODELS[request.param]
    return api


def look() -> str:
    """Look."""
    return "word " * 800


def tool_loop(call, config, **options):
    bot, user = AssistantAgent("bot", llm_config=config), proxy()
    register_function(look, caller=bot, executor=user)
    return call(user.initiate_chat, bot, message="Look.", silent=True, **options)


BLOCKS = {
    "anthropic": [
        {"type": "thinking", "thinking": "First.", "signature": "one"},
        {"type": "text", "text": "Looking."},
        {"type": "redacted_thinking", "data": "c2VhbGVk"},
        {"type": "thinking", "thinking": "", "signature": "two"},
        {"type": "tool_use", "id": "t1", "name": "look", "input": {}},
    ],
    "bedrock": [
        {"reasoningContent": {"reasoningText": {"text": "First.", "signature": "one"}}},
        {"text": "Looking."},
        {"reasoningContent": {"redactedContent": "c2VhbGVk"}},
        {"reasoningContent": {"reasoningText": {"text": "Second.", "signature": "two"}}},
        {"toolUse": {"toolUseId": "t1", "name": "look", "input": {}}},
    ],
}


@streamed_or_not
def test_every_block_goes_back_in_its_order(claude, call, stream):
    blocks = BLOCKS[claude.api_type]
    first = claude.wire.of_blocks(blocks, stream)
    result = tool_loop(call, claude.model(first, "Done.", model=claude.name, stream=stream), max_turns=2)
    assert claude.requests[1]["messages"][1]["content"] == blocks
    assert (result.chat_history[1]["content"], "First." in json.dumps(result.chat_history)) == ("Looking.", False)


def without_cache_marks(blocks):
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks if "cachePoint" not in block]


def test_thinking_is_left_out_once_what_came_before_it_has_changed(serve, call):
    """The server signs what the model had read, as newer models do, and has a small window."""
    api, refused = serve("anthropic"), []

    def signature(request, turns):
        return str(hash(json.dumps([[turn["role"], without_cache_marks(turn["content"])] for turn in turns])))

    def answer(request):
        turns = request["messages"]
        for index, turn in enumerate(turns):
            if turn["content"][0].get("signature") not in (None, signature(request, turns[:index])):
                return refused.append(index) or Refuse(400, BOUND)
        if (size := len(json.dumps(turns)) // 4) > 9000:
            return Refuse(400, f"prompt is too long: {size} tokens > 9000 maximum")
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": signature(request, turns)}
        use = {"type": "tool_use", "id": f"t{len(api.requests)}", "name": "look", "input": {}}
        return api.wire.of_blocks([thinking, use], False)

    tool_loop(call, api.model(*[answer] * 30, model="claude-opus-5-5"), max_turns=16)
    assert not refused
    # Turns are dropped several at a time, so between those times thinking is valid again.
    assert any("signature" in api.sent(index) for index in (-1, -2, -3))


def test_thinking_that_the_server_finds_invalid_costs_one_request(claude, call):
    replies = claude.wire.of_blocks(BLOCKS[claude.api_type], False), Refuse(400, BOUND), [Call("look")], "Done."
    assert tool_loop(call, claude.model(*replies, model=claude.name), max_turns=3).summary == "Done."
    assert ["First." in json.dumps(request) for request in claude.requests] == [False, True, False, False]


class PromptCache:
    """Bills as the provider's guide says: a marked prefix of 1,024 tokens or more is written, and later read."""

    def __init__(self):
        self.stored, self.whole_prompts = set(), []

    def counts(self, request):
        prefix, marked = json.dumps(request.get("tools") or request.get("toolConfig")), []
        for block in [*request["system"], *(block for turn in request["messages"] for block in turn["content"])]:
            prefix += "".join(map(json.dumps, without_cache_marks([block])))
            if ("cache_control" in block or "cachePoint" in block) and len(prefix) // 4 >= 1024:
                marked.append(prefix)
        assert len(marked) <= 4
        read = max((len(one) // 4 for one in marked if one in self.stored), default=0)
        written = len(marked[-1]) // 4 - read if marked else 0
        self.stored.update(marked)
        self.whole_prompts.append(len(prefix) // 4)
        return len(prefix) // 4 - read - written, read, written


def test_a_30_call_tool_loop_costs_at_most_30_percent_of_its_uncached_price(claude, call):
    cache = PromptCache()

    def answer(request):
        is_last = len(cache.whole_prompts) == 30
        whole = claude.wire.whole(*(("TERMINATE", []) if is_last else ("", [Call("look").function])))
        names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        if claude.api_type == "bedrock":
            names = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
        usage = whole["usage"] | dict(zip(names, cache.counts(request), strict=True))
        return Raw({**whole, "model": claude.name, "usage": usage})

    result = tool_loop(call, claude.model(*[answer] * 31, model=claude.name))
    cost = result.cost["usage_including_cached_inference"]["total_cost"]
    uncached = sum(Usage(claude.name, prompt, 10).cost for prompt in cache.whole_prompts)
    assert (len(cache.whole_prompts), cache.whole_prompts[-1] > 30_000) == (31, True)
    assert 0.1 < cost / uncached <= 0.3


@pytest.mark.parametrize(("for_an_hour", "dollars"), [(0, 0.0269), (10_000, 0.0419)])
def test_cache_writes_are_priced(serve, for_an_hour, dollars):
    api = serve("anthropic")
    usage = {"input_tokens": 500, "output_tokens": 10, "cache_read_input_tokens": 4000}
    usage |= {"cache_creation_input_tokens": 10_000, "cache_creation": {"ephemeral_1h_input_tokens": for_an_hour}}
    answer = Raw({**api.wire.whole("Hi.", []), "model": "claude-sonnet-5", "usage": usage})
    assert OpenAIWrapper(**api.model(answer)).create(messages=HELLO).cost == pytest.approx(dollars)


def test_the_cache_is_not_written_for_a_summary_or_when_switched_off_or_refused(claude):
    config = claude.model("Hi.", "A summary.", "Hi.", Refuse(400, "No prompt caching here."), "Hi.", model=claude.name)
    proxy().initiate_chat(
        AssistantAgent("bot", llm_config=config), message="Hi.", max_turns=1, summary_method="reflection_with_llm"
    )
    OpenAIWrapper(**config, cache_control=False).create(messages=HELLO)
    OpenAIWrapper(**config).create(messages=HELLO)
    assert ["cache" in json.dumps(request) for request in claude.requests] == [True, False, False, True, False]


@pytest.mark.parametrize(
    ("model", "settings", "sent"),
    [
        ("claude-sonnet-5", {"temperature": 0}, {"max_tokens": 32_192}),
        ("claude-haiku-4-5", {"temperature": 0}, {"temperature": 0, "max_tokens": 8192}),
        (
            "claude-opus-4-8",
            {"reasoning_effort": "high", "max_tokens": 900},
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}, "max_tokens": 900},
        ),
        (
            "claude-haiku-4-5",
            {"reasoning_effort": "low", "temperature": 0},
            {"thinking": {"type": "enabled", "budget_tokens": 2048}, "max_tokens": 10_240},
        ),
    ],
)
def test_settings_suit_the_model(serve, model, settings, sent):
    api = serve("anthropic")
    OpenAIWrapper(**api.model("Hi.", model=model, **settings)).create(messages=HELLO)
    assert {key: value for key, value in api.requests[0].items() if key not in ("model", "messages")} == sent


def test_bedrock_takes_a_bearer_key(serve):
    api = serve("bedrock")
    OpenAIWrapper(**api.model("Hi.", api_key=KEY, aws_access_key=None, aws_secret_key=None)).create(messages=HELLO)
    assert api.headers[0]["authorization"] == f"Bearer {KEY}"


def test_a_stored_conversation_keeps_thinking_and_the_prefix_from_turn_to_turn(claude):
    first = claude.wire.of_blocks(BLOCKS[claude.api_type], False)
    config = claude.model(first, "Seen. TERMINATE", "Yes. TERMINATE", model=claude.name)

    def team():
        bot, user = AssistantAgent("bot", llm_config=config), proxy()
        register_function(look, caller=bot, executor=user)
        return Team(user, bot, stream=False)

    opened = Conversation(team, store="sqlite:///chats.db")
    opened.ask("Look.")
    Conversation(team, store="sqlite:///chats.db", id=opened.id).ask("Sure?")
    before, after = ([without_cache_marks(turn["content"]) for turn in r["messages"]] for r in claude.requests[1:])
    assert after[: len(before)] == before and before[1] == BLOCKS[claude.api_type]
