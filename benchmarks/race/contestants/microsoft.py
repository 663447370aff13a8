from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

from contestants import CHAIR, KEY, MEMBERS, MODEL, ROUNDS, SYSTEM, TASK, add


def client(url):
    limits = {"max_iterations": 60}
    return OpenAIChatCompletionClient(MODEL, api_key=KEY, base_url=url, function_invocation_configuration=limits)


def many(url, count):
    assistant = Agent(client(url), SYSTEM, name="assistant", tools=[add])
    return [lambda: assistant.run(TASK)] * count


def group(speaker_url, selector_url):
    from agent_framework.orchestrations import GroupChatBuilder

    model = client(speaker_url)
    members = [Agent(model, about, name=name, description=about) for name, about in MEMBERS.items()]
    chair = Agent(client(selector_url), CHAIR, name="chair")
    workflow = GroupChatBuilder(participants=members, orchestrator_agent=chair, max_rounds=ROUNDS).build()
    return lambda: workflow.run(TASK)


def a_stream(url, hear):
    assistant = Agent(client(url), SYSTEM, name="assistant")

    async def reply():
        async for update in assistant.run(TASK, stream=True):
            hear(update.text)

    return reply
