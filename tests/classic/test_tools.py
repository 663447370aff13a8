import inspect
from typing import Annotated

import pytest
from autogen.function_utils import get_missing_annotations, get_typed_signature, load_basemodels_if_needed
from autogen.tools import BaseContext, ChatContext, Depends, Tool, Toolkit, tool
from support import proxy, said

import autogen
from tertulia.testing import Call


class Login(BaseContext):
    password = "hunter2"


def test_injected_values_never_meet_the_model(server, agent, call):
    async def token():
        return "t"

    @tool(description="Peek.")
    def peek(n: int, login: Annotated[Login, Depends(Login())], chat: ChatContext, key: str = Depends(token)):
        return [n, len(login.password), key, chat.last_message["role"], len(chat.chat_messages)]

    bot, user, kit = agent("bot", Call("peek", n="1"), Call("peek", n=1, key="mine")), proxy(), Toolkit([peek])
    kit.register_for_llm(bot)
    kit.register_for_execution(user)
    results = said(call(user.initiate_chat, bot, message="q", max_turns=3))[2::2]
    assert results[0] == '[1, 7, "t", "assistant", 1]' and "no parameter 'key'" in results[1]
    assert list(server.requests[0]["tools"][0]["function"]["parameters"]["properties"]) == ["n"]


def test_a_tool_is_callable_and_can_be_varied_and_withdrawn(agent):
    def double(n: int):
        """Double."""
        return 2 * n

    first = Tool(func_or_tool=double)
    second = Tool(name="twice", func_or_tool=first, parameters_json_schema={"type": "object"})
    assert (first("2"), second(n=3), second.description, second.func) == (4, 6, "Double.", double)
    bot = agent("bot", functions=[first])
    second.register_tool(bot)
    assert [one["function"]["parameters"].get("required") for one in bot.llm_config["tools"]] == [["n"], None]
    bot.remove_tool_for_llm(second)
    assert (bot.tools, bot.can_execute_function("twice")) == ([first], True)
    with pytest.raises(ValueError, match="twice"):
        bot.remove_tool_for_llm(second)
    with pytest.raises(ValueError, match="It has: double"):
        Toolkit([first]).remove_tool("twice")


def test_a_decorated_function_stays_itself_and_answers_as_a_tool(agent):
    bot, user = agent("bot"), proxy()

    @bot.register_for_llm()
    @user.register_for_execution(name="plus", description="Adds.")
    async def add(n: int): ...

    assert inspect.iscoroutinefunction(add)
    assert (add.name, add.description, [add.tool_schema]) == ("plus", "Adds.", bot.llm_config["tools"])
    bot.remove_tool_for_llm(add)
    assert bot.tools == []


@pytest.mark.parametrize("registered", ["method", "tool"])
def test_a_mark_counts_after_registration_too(agent, typed, registered):
    class Bank:
        def pay(self):
            pytest.fail("paid")

    user, pay = proxy(), Bank().pay
    autogen.needs_approval(user.register_for_execution()(pay if registered == "method" else Tool(func_or_tool=pay)))
    typed.append("no")
    assert "not run" in said(user.initiate_chat(agent("bot", Call("pay")), message="q", max_turns=2))[2]


def test_the_module_called_tool_leaves_the_decorator_in_place():
    from autogen.tools.tool import Tool as Same

    assert (Same, autogen.tools.tool) == (Tool, tool)


def test_function_utils():
    def f(a: "int", b, c=1):
        return a

    assert get_missing_annotations(get_typed_signature(f), ["a", "b"]) == ({"b"}, {"c"})
    assert load_basemodels_if_needed(f)(a="3", b=0) == 3
