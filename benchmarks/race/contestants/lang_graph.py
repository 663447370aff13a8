from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command

from contestants import CHAIR, KEY, MEMBERS, MODEL, ROUNDS, SYSTEM, TASK, add

OPENING = {"messages": [("user", TASK)]}
LIMIT = {"recursion_limit": 200}


def model(url):
    return ChatOpenAI(model=MODEL, api_key=KEY, base_url=url)


def tools(url):
    agent = create_agent(model(url), [add], system_prompt=SYSTEM)
    return lambda: agent.invoke(OPENING, LIMIT)


def many(url, count):
    agent = create_agent(model(url), [add], system_prompt=SYSTEM)
    return [lambda: agent.ainvoke(OPENING, LIMIT)] * count


def group(speaker_url, selector_url):
    speaker, selector = model(speaker_url), model(selector_url)

    def chair(state):
        if len(state["messages"]) > ROUNDS:
            return Command(goto=END)
        return Command(goto=selector.invoke([("system", CHAIR), *state["messages"]]).content)

    def member(about):
        return lambda state: {"messages": [speaker.invoke([("system", about), *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node("chair", chair).add_edge(START, "chair")
    for name, about in MEMBERS.items():
        graph.add_node(name, member(about)).add_edge(name, "chair")
    compiled = graph.compile()
    return lambda: compiled.invoke(OPENING, LIMIT)


def stream(url, hear):
    agent = create_agent(model(url), system_prompt=SYSTEM)

    def reply():
        for chunk, _ in agent.stream(OPENING, stream_mode="messages"):
            hear(chunk.content)

    return reply


def a_stream(url, hear):
    agent = create_agent(model(url), system_prompt=SYSTEM)

    async def reply():
        async for chunk, _ in agent.astream(OPENING, stream_mode="messages"):
            hear(chunk.content)

    return reply
