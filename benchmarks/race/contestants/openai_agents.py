from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from contestants import CHAIR, KEY, MEMBERS, MODEL, SYSTEM, TASK, add, chaired

set_tracing_disabled(True)


def model(url):
    return OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key=KEY))


def assistant(url):
    return Agent(name="assistant", instructions=SYSTEM, model=model(url), tools=[function_tool(add)])


def tools(url):
    agent = assistant(url)
    return lambda: Runner.run_sync(agent, TASK, max_turns=60)


def many(url, count):
    agent = assistant(url)
    return [lambda: Runner.run(agent, TASK, max_turns=60)] * count


def group(speaker_url, selector_url):
    async def ask(member, transcript):
        return (await Runner.run(member, transcript)).final_output

    speaker = model(speaker_url)
    members = {name: Agent(name=name, instructions=about, model=speaker) for name, about in MEMBERS.items()}
    return chaired(ask, Agent(name="chair", instructions=CHAIR, model=model(selector_url)), members)


def a_stream(url, hear):
    agent = Agent(name="assistant", instructions=SYSTEM, model=model(url))

    async def reply():
        async for event in Runner.run_streamed(agent, TASK).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                hear(event.data.delta)

    return reply
