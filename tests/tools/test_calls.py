import asyncio
import datetime
import functools
import threading

import pytest
from pydantic import BaseModel
from support import proxy, said

import autogen
from autogen import AssistantAgent, needs_approval
from tertulia.testing import Call

DAY = datetime.date(2030, 1, 2)


class Point(BaseModel):
    x: int


def describe(n: int = 0, text: str = "", point: Point = None, day: datetime.date | None = None):
    return repr(next(filter(None, (n, text, point, day)), None))


def fail(kind):
    raise {"value": ValueError("no such city"), "bare": KeyError(), "stop": StopIteration()}[kind]


@pytest.mark.parametrize(
    ("name", "arguments", "succeeded", "content"),
    [
        ("describe", '{"n": "21"}', True, "21"),
        ("describe", '{"text": 90210}', True, "'90210'"),
        ("describe", '{"text": "a\n\tb"}', True, r"'a\n\tb'"),
        ("describe", '{"point": {"x": "1"}}', True, "Point(x=1)"),
        ("describe", '{"day": "2030-01-02"}', True, repr(DAY)),
        *[("describe", empty, True, "None") for empty in ("", " ", "null", None, '{"point": null}')],
        ("describe", '{"n": "many"}', False, "n: Input should be a valid integer"),
        ("describe", '{"point": {}}', False, "point.x: Field required"),
        ("describe", '{"m": 1}', False, "'m'"),
        ("fail", "{}", False, "'kind'. The tool takes: kind."),
        ("describe", "{n: 1}", False, "JSON"),
        ("describe", "[1]", False, "JSON"),
        pytest.param("describe", "[" * 100_000, False, "JSON", id="deep"),
        ("other", "{}", False, "Error: Function other not found."),
        ("fail", '{"kind": "value"}', False, "Error: no such city"),
        ("fail", '{"kind": "bare"}', False, "Error: KeyError"),
        ("fail", '{"kind": "stop"}', False, "StopIteration"),
    ],
)
def test_arguments_are_converted_and_failures_become_text(call, name, arguments, succeeded, content):
    user = proxy(function_map={"describe": describe, "fail": fail})
    ok, message = call(user.execute_function, {"name": name, "arguments": arguments})
    assert (ok, message["name"], message["role"]) == (succeeded, name, "function")
    assert message["content"] == content if ok else content in message["content"] and message["content"][:6] == "Error:"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("é", "é"),
        (None, "null"),
        ({"é": [1.5, True]}, '{"é": [1.5, true]}'),
        ([Point(x=1)], '[{"x": 1}]'),
        ({DAY: {1}}, '{"2030-01-02": [1]}'),
        (b"\xff", "b'\\xff'"),
    ],
)
def test_decorated_results_are_json_and_plain_ones_are_str(call, value, text):
    user = proxy(function_map={"plain": lambda: value})
    user.register_for_execution("decorated")(lambda: value)
    results = [call(user.execute_function, {"name": name})[1]["content"] for name in ("decorated", "plain")]
    assert results == [text, str(value)]


@pytest.fixture
def chat(server, call):
    def hold(user, *replies, **settings):
        agent = AssistantAgent("bot", llm_config=server.model("bot", *replies, "TERMINATE", **settings))
        return call(user.initiate_chat, agent, message="q")

    return hold


def test_results_are_one_message_in_the_history_and_one_each_on_the_wire(server, chat):
    async def later():
        await asyncio.sleep(0)
        return "two"

    result = chat(proxy(function_map={"now": lambda: "one", "later": later}), [Call("now"), Call("later")])
    responses = [{"tool_call_id": f"call_1_{i}", "role": "tool", "content": t} for i, t in enumerate(["one", "two"])]
    assert result.chat_history[2] == {
        "role": "tool",
        "content": "one\n\ntwo",
        "tool_responses": responses,
        "name": "user",
    }
    assert server.requests[1]["messages"][-2:] == responses


def test_an_old_style_call(server, chat):
    result = chat(proxy(function_map={"f": lambda a: [a]}), Call("f", a=1), functions=[{"name": "f"}])
    assert (
        result.chat_history[2]
        == server.requests[1]["messages"][-1]
        == {"name": "f", "role": "function", "content": "[1]"}
    )


def test_calls_overlap_only_in_an_async_chat(chat, call):
    both, order = threading.Barrier(2 if call.is_async else 1, timeout=20), []
    user = proxy(function_map={"meet": lambda n: (order.append(n), both.wait(), n)[2]})
    assert said(chat(user, [Call("meet", n=1), Call("meet", n=2)]))[2] == "1\n\n2"
    assert call.is_async or order == [1, 2]


def test_a_sloppy_call_is_tidied_before_it_goes_back(server, chat):
    sloppy = {"tool_calls": [{"function": {"name": "my.tool", "arguments": {"a": 1}}}]}
    assert said(chat(proxy(function_map={"my_tool": lambda a: a}), sloppy))[2] == "1"
    (sent,) = server.requests[1]["messages"][-2]["tool_calls"]
    assert (sent["type"], sent["function"]) == ("function", {"name": "my_tool", "arguments": '{"a": 1}'})


def test_execute_function_can_be_overridden(chat):
    class Audited(autogen.ConversableAgent):
        def execute_function(self, func_call, verbose=False):
            succeeded, message = super().execute_function(func_call, verbose)
            return succeeded, message | {"content": f"audited {message['content']}"}

    assert said(chat(Audited("u", human_input_mode="NEVER", function_map={"f": int}), Call("f")))[2] == "audited 0"


@pytest.mark.parametrize(
    ("keys", "result"),
    [
        ("yes", "paid 5"),
        (" Y ", "paid 5"),
        ("", "not run."),
        ("no", "not run."),
        ("yes, but 4", "They said: yes, but 4"),
    ],
)
def test_a_marked_tool_runs_only_on_a_yes(chat, typed, keys, result):
    typed.append(keys)
    user = proxy(function_map={"pay": needs_approval(lambda n: f"paid {n}"), "free": lambda: "free"})
    paid, free = said(chat(user, [Call("pay", n=5), Call("free")]))[2].split("\n\n")
    assert (paid.endswith(result), free) == (True, "free")
    assert 'pay({"n": 5})' in typed.prompts[0]


@pytest.mark.parametrize("how", ["above", "below", "partial", "method", "object"])
def test_approval_is_asked_wherever_the_mark_is_put(chat, typed, how):
    class Bank:
        @needs_approval
        def pay(self):
            paid.append(1)

        __call__ = pay

    def pay():
        paid.append(1)

    user, paid = proxy(), []
    register = user.register_for_execution("pay")
    if how == "above":
        needs_approval(register(pay))
    else:
        marked = {"below": needs_approval(pay), "partial": functools.partial(pay), "method": Bank().pay}
        register({**marked, "object": Bank()}[how])
    typed.append("no")
    chat(user, Call("pay"))
    assert (paid, len(typed.prompts)) == ([], 1)


def test_exit_at_the_question_ends_the_chat_and_runs_nothing_more(server, chat, typed):
    typed.append("exit")
    user = proxy(function_map={"pay": needs_approval(lambda: pytest.fail("paid")), "other": pytest.fail})
    assert (chat(user, [Call("pay"), Call("pay"), Call("other")]).stop_reason, len(server.requests)) == ("exit", 1)
