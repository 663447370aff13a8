import pytest
from autogen.agentchat.group import ContextExpression, ContextStr, ContextVariables
from hypothesis import given
from hypothesis import strategies as st
from support import proxy

from autogen import AssistantAgent, UpdateSystemMessage

VALUES = st.one_of(st.integers(-2, 2), st.booleans(), st.text("a'\"\n\\&|!${} ", max_size=4))
ATOMS = st.one_of(
    st.sampled_from("abc").map(lambda key: (f"${{{key}}}", f"v[{key!r}]")),
    VALUES.map(lambda value: (repr(value), repr(value))),
)


def joined(parts):
    words = st.sampled_from([("&", "and"), ("and", "and"), ("|", "or"), ("or", "or"), ("==", "=="), ("!=", "!=")])
    pairs = st.tuples(parts, words, parts).map(lambda t: tuple(f"({t[0][i]} {t[1][i]} {t[2][i]})" for i in (0, 1)))
    return pairs | parts.map(lambda part: (f"(!{part[0]})", f"(not {part[1]})"))


@given(st.recursive(ATOMS, joined, max_leaves=6), st.fixed_dictionaries(dict.fromkeys("abc", VALUES)))
def test_an_expression_means_what_the_same_python_does(spellings, values):
    ours, python = spellings
    assert ContextExpression(ours).evaluate(ContextVariables(values)) is bool(eval(python, {"v": values}))


@pytest.mark.parametrize(
    ("expression", "outcome"),
    [
        ("-1 < ${n} <= 2 < len(${cart})", True),
        ("${n} > 5 & ${n} > 6 | ${n} == 2", True),
        ("${cart} == True and len(${n}) == 0", True),
        ("!${n} == 2", False),
        ("True or ${absent}", KeyError),
        ("${n} > 'a'", ValueError),
        *[(text, ValueError) for text in ("${n} + 1", "1 in ${cart}", "${n} is None", "print(1)", "n", "${n}.real")],
        *[(text, SyntaxError) for text in ("", "${n} ==", "(${n}", "${n")],
    ],
)
def test_expressions(expression, outcome):
    context = ContextVariables({"n": 2, "cart": [1, 2, 3]})
    if isinstance(outcome, bool):
        assert ContextExpression(expression).evaluate(context) is outcome
    else:
        with pytest.raises(outcome):
            ContextExpression(expression).evaluate(context)


def test_variables_and_templates():
    given = {"a": 1}
    context = ContextVariables(given)
    context.update(ContextVariables({"b": 2}))
    assert (given, list(context), context.remove("a"), context.remove("a")) == ({"a": 1}, [("a", 1), ("b", 2)], 1, 0)
    assert [ContextStr(template="{b}").format(one) for one in (context, ContextVariables())] == ["2", "{b}"]
    with pytest.raises(KeyError):
        ContextStr(template="{a}").format(context)


def test_state_updaters_run_in_order_before_every_reply_of_any_chat(server, call):
    async def count(agent, messages):
        agent.context_variables["seen"] = len(messages)

    updaters = [count, UpdateSystemMessage("{seen} seen"), UpdateSystemMessage(lambda a, m: f"{a.system_message}!")]
    bot = AssistantAgent("bot", llm_config=server.model("m", "x", "y"), update_agent_state_before_reply=updaters)
    call(proxy(default_auto_reply="more").initiate_chat, bot, message="q", max_turns=2)
    assert [request["messages"][0]["content"] for request in server.requests] == ["1 seen!", "3 seen!"]
