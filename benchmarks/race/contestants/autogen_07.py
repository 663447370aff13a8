from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ModelClientStreamingChunkEvent
from autogen_agentchat.teams import SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

from contestants import KEY, MEMBERS, MODEL, ROUNDS, SYSTEM, TASK, add


def client(url):
    return OpenAIChatCompletionClient(model=MODEL, api_key=KEY, base_url=url)


def many(url, count):
    model = client(url)
    agents = [
        AssistantAgent("assistant", model, tools=[add], system_message=SYSTEM, max_tool_iterations=60)
        for _ in range(count)
    ]
    return [lambda agent=agent: agent.run(task=TASK) for agent in agents]


def group(speaker_url, selector_url):
    model = client(speaker_url)
    members = [AssistantAgent(name, model, description=about, system_message=about) for name, about in MEMBERS.items()]
    team = SelectorGroupChat(members, client(selector_url), max_turns=ROUNDS, allow_repeated_speaker=True)
    return lambda: team.run(task=TASK)


def a_stream(url, hear):
    assistant = AssistantAgent("assistant", client(url), system_message=SYSTEM, model_client_stream=True)

    async def reply():
        await assistant.model_context.clear()
        async for event in assistant.run_stream(task=TASK):
            if isinstance(event, ModelClientStreamingChunkEvent):
                hear(event.content)

    return reply
