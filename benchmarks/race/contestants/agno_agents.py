from agno.agent import Agent
from agno.models.openai import OpenAIChat

from contestants import CHAIR, KEY, MEMBERS, MODEL, SYSTEM, TASK, add, chaired


def agent(prompt, url, tools=None):
    model = OpenAIChat(id=MODEL, api_key=KEY, base_url=url)
    return Agent(model=model, instructions=prompt, tools=tools, telemetry=False)


def tools(url):
    assistant = agent(SYSTEM, url, [add])
    return lambda: assistant.run(TASK)


def many(url, count):
    assistant = agent(SYSTEM, url, [add])
    return [lambda: assistant.arun(TASK)] * count


def group(speaker_url, selector_url):
    async def ask(member, transcript):
        return (await member.arun(transcript)).content

    members = {name: agent(about, speaker_url) for name, about in MEMBERS.items()}
    return chaired(ask, agent(CHAIR, selector_url), members)


def stream(url, hear):
    assistant = agent(SYSTEM, url)

    def reply():
        for event in assistant.run(TASK, stream=True):
            hear(event.content or "")

    return reply


def a_stream(url, hear):
    assistant = agent(SYSTEM, url)

    async def reply():
        async for event in assistant.arun(TASK, stream=True):
            hear(event.content or "")

    return reply
