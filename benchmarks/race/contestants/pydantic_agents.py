from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from contestants import CHAIR, KEY, MEMBERS, MODEL, SYSTEM, TASK, add, chaired

LIMITS = UsageLimits(request_limit=60)


def model(url):
    return OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=KEY))


def tools(url):
    agent = Agent(model(url), instructions=SYSTEM, tools=[add])
    return lambda: agent.run_sync(TASK, usage_limits=LIMITS)


def many(url, count):
    agent = Agent(model(url), instructions=SYSTEM, tools=[add])
    return [lambda: agent.run(TASK, usage_limits=LIMITS)] * count


def group(speaker_url, selector_url):
    async def ask(member, transcript):
        return (await member.run(transcript)).output

    speaker = model(speaker_url)
    members = {name: Agent(speaker, instructions=about) for name, about in MEMBERS.items()}
    return chaired(ask, Agent(model(selector_url), instructions=CHAIR), members)


def stream(url, hear):
    agent = Agent(model(url), instructions=SYSTEM)

    def reply():
        for text in agent.run_stream_sync(TASK).stream_text(delta=True, debounce_by=None):
            hear(text)

    return reply


def a_stream(url, hear):
    agent = Agent(model(url), instructions=SYSTEM)

    async def reply():
        async with agent.run_stream(TASK) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                hear(text)

    return reply
