import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from support import Refuse, proxy

from tertulia import AssistantAgent, GroupChat, GroupChatManager
from tertulia.observe import instrument
from tertulia.testing import Call, ScriptedModel


class Traces:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("test")

    def named(self, start=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(start)]

    def path(self, span):
        parent = next((other for other in self.named() if span.parent and other.context == span.parent), None)
        return f"{self.path(parent)} > {span.name}" if parent else span.name

    def paths(self, start):
        return sorted(map(self.path, self.named(start)))


@pytest.fixture
def traces():
    traces = Traces()
    tracing = instrument(traces.provider)
    yield traces
    tracing.stop()


def chat(call, llm_config, **tools):
    agent = AssistantAgent("a", "private rules", llm_config)
    return call(proxy(function_map=tools).initiate_chat, agent, message="private task", max_turns=2, silent=True)


def test_a_model_call_follows_the_conventions(traces, server, call):
    chat(call, server.model("m", "one", "two", temperature=0.5, stop="END", price=1))
    span = traces.named("chat")[0]
    assert (traces.path(span), span.kind) == ("invoke_workflow a > invoke_agent a > chat m", trace.SpanKind.CLIENT)
    expected = {
        "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0.5, "gen_ai.request.stop_sequences": ("END",), "gen_ai.response.model": "m",
        "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10, "gen_ai.response.finish_reasons": ("stop",),
    }  # fmt: skip
    assert expected.items() <= dict(span.attributes).items()
    names = {name for span in traces.named() for name in span.attributes if name.startswith("gen_ai.")}
    assert names <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert len({span.attributes["gen_ai.conversation.id"] for span in traces.named()}) == 1
    assert traces.named("invoke_workflow")[0].attributes["tertulia.stop_reason"] == "max_turns"


def test_parallel_tools_and_inner_chats_nest(traces, call):
    def consult():
        expert = AssistantAgent("expert", llm_config=ScriptedModel("hint", name="inner").llm_config)
        return proxy().initiate_chat(expert, message="?", max_turns=1).summary

    async def fetch():
        await asyncio.sleep(0.001)
        traces.tracer.start_span("own").end()

    with traces.tracer.start_as_current_span("request"):
        chat(call, ScriptedModel([Call("fetch"), Call("consult")], "done").llm_config, consult=consult, fetch=fetch)
        traces.tracer.start_span("after").end()
    tools = "request > invoke_workflow a > invoke_agent user > execute_tool"
    assert traces.paths("own") == [f"{tools} fetch > own"]
    assert traces.paths("chat inner") == [
        f"{tools} consult > invoke_workflow expert > invoke_agent expert > chat inner"
    ]
    assert traces.paths("after") == ["request > after"]
    assert {span.attributes["gen_ai.tool.call.id"] for span in traces.named("execute")} == {"call_1_0", "call_1_1"}


def test_chats_side_by_side_have_a_trace_each(traces, server):
    async def both():
        agents = [AssistantAgent(name, llm_config=server.model(name, then="hi")) for name in "xy"]
        await asyncio.gather(*(proxy().a_initiate_chat(agent, message="?", max_turns=2) for agent in agents))

    asyncio.run(both())
    assert traces.paths("chat") == [f"invoke_workflow {n} > invoke_agent {n} > chat {n}" for n in "xxyy"]


def test_a_group_with_code(traces, call):
    runner = proxy(code_execution_config={})
    runner.run_code = lambda code, **_: (1, "private output", None)
    coder = AssistantAgent("coder", llm_config=ScriptedModel("```python\nx\n```").llm_config)
    selector = ScriptedModel("coder", "user", name="selector").llm_config
    call(
        runner.initiate_chat,
        GroupChatManager(GroupChat([runner, coder], max_round=3), "m", llm_config=selector),
        message="go",
    )
    assert traces.paths("chat selector")[0] == "invoke_workflow m > invoke_agent m > chat selector"
    assert traces.paths("execute") == ["invoke_workflow m > invoke_agent m > invoke_agent user > execute_tool run_code"]
    assert traces.named("execute")[0].attributes["error.type"] == "nonzero_exit"
    assert [event.attributes["speaker"] for event in traces.named("invoke_agent m")[0].events] == ["coder", "user"]


def test_failures_are_recorded_and_text_is_left_out(traces, server, call):
    with pytest.raises(Exception, match="401"):
        chat(call, server.model("m", Call("look", at="private"), Refuse(401, "private")), look=lambda at: int(at))
    failed = {span.name: span.attributes["error.type"] for span in traces.named() if not span.status.is_ok}
    refused = dict.fromkeys(["chat m", "invoke_agent a", "invoke_workflow a"], "AuthenticationError")
    assert failed == {"execute_tool look": "tool_error", **refused}
    assert not [span for span in traces.named() if "private" in span.to_json() or "canary" in span.to_json()]
    assert not trace.get_current_span().is_recording()


def test_a_cancelled_chat_ends_its_spans(traces):
    async def cancelled():
        async def stuck():
            await asyncio.sleep(0)  # so that the other call starts too
            task.cancel()
            await asyncio.sleep(60)

        agent = AssistantAgent("a", llm_config=ScriptedModel([Call("stuck"), Call("stuck")]).llm_config)
        task = asyncio.ensure_future(proxy(function_map={"stuck": stuck}).a_initiate_chat(agent, message="?"))
        await asyncio.wait([task])

    asyncio.run(cancelled())
    ended = [span.name for span in traces.named() if span.attributes.get("error.type") == "CancelledError"]
    assert ended == ["execute_tool stuck", "execute_tool stuck", "invoke_agent user", "invoke_workflow a"]


def test_text_when_asked_for(traces, server, call):
    config = server.model("m", Call("look", at="x"), "done")
    with instrument(traces.provider, include_text=True):
        chat(call, config, look=lambda at: f"saw {config['api_key']}")
    _, last = (span.attributes for span in traces.named("chat"))
    assert [message["parts"] for message in json.loads(last["gen_ai.input.messages"])[1:]] == [
        [{"type": "text", "content": "private task"}],
        [{"type": "tool_call", "id": "call_1_0", "name": "look", "arguments": {"at": "x"}}],
        [{"type": "tool_call_response", "id": "call_1_0", "response": "saw ***"}],
    ]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "done"}], "finish_reason": "stop"}
    ]
    assert traces.named("execute")[0].attributes["gen_ai.tool.call.result"] == "saw ***"
