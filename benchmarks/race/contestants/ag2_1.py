from ag2 import Agent, MemoryStream
from ag2.config import OpenAIConfig
from ag2.events import ModelMessageChunk

from contestants import CHAIR, KEY, MEMBERS, MODEL, SYSTEM, TASK, add, chaired


def agent(name, prompt, url, tools=()):
    return Agent(name, prompt, config=OpenAIConfig(MODEL, api_key=KEY, base_url=url), tools=tools)


def many(url, count):
    assistant = agent("assistant", SYSTEM, url, [add])
    return [lambda: assistant.ask(TASK)] * count


def group(speaker_url, selector_url):
    async def ask(member, transcript):
        return (await member.ask(transcript)).body

    members = {name: agent(name, about, speaker_url) for name, about in MEMBERS.items()}
    return chaired(ask, agent("chair", CHAIR, selector_url), members)


def a_stream(url, hear):
    assistant = Agent("assistant", SYSTEM, config=OpenAIConfig(MODEL, api_key=KEY, base_url=url, streaming=True))

    async def on_chunk(event: ModelMessageChunk):
        hear(event.content)

    async def reply():
        events = MemoryStream()
        events.where(ModelMessageChunk).subscribe(on_chunk)
        await assistant.ask(TASK, stream=events)

    return reply
