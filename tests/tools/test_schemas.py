import enum
from typing import Annotated, Literal

import pytest
from autogen.function_utils import get_function_schema
from pydantic import BaseModel, Field
from support import proxy

import autogen


class Unit(enum.Enum):
    METRE = "m"


class Length(BaseModel):
    size: float
    unit: Unit


def offered(agent, key="tools"):
    return [schema.get("function", schema)["name"] for schema in agent.llm_config.get(key, ())]


@pytest.fixture
def agent():
    return autogen.AssistantAgent("bot", llm_config={"model": "m"})


def test_a_schema_comes_from_annotations():
    def f(city: Annotated[str, "Where"], days: "int", scale: Literal["C", "F"] = "C", loose=1, *args, **kwargs): ...

    properties = {
        "city": {"type": "string", "description": "Where"},
        "days": {"type": "integer", "description": "days"},
        "scale": {"type": "string", "enum": ["C", "F"], "default": "C", "description": "scale"},
    }
    parameters = {"type": "object", "properties": properties, "required": ["city", "days"]}
    assert get_function_schema(f, name="g", description="d") == {
        "type": "function",
        "function": {"name": "g", "description": "d", "parameters": parameters},
    }


def test_nested_models_resolve_from_the_root():
    def f(one: Length, many: list[Length], n: Annotated[int, Field(gt=0, description="Count")]): ...

    parameters = get_function_schema(f, description="d")["function"]["parameters"]
    one, many, n = parameters["properties"].values()
    assert (one["required"], many["items"], n["description"]) == (["size", "unit"], {"$ref": "#/$defs/Length"}, "Count")
    assert parameters["$defs"].keys() == {"Length", "Unit"}


def test_what_cannot_be_described_is_refused(agent):
    with pytest.raises(TypeError, match="city"):
        get_function_schema(lambda city: 1, name="f", description="d")
    with pytest.raises(ValueError, match="description"):
        agent.register_for_llm(name="f")(lambda: 1)
    for name in ("two words", "x" * 65, "é"):
        with pytest.raises(ValueError, match="64"):
            agent.register_for_llm(name=name, description="d")(lambda: 1)
    with pytest.raises(AssertionError, match="llm_config"):
        proxy().register_for_llm(name="f", description="d")(lambda: 1)


def test_decorators_stack_and_pass_their_words_outward(agent):
    user, other = proxy(), autogen.AssistantAgent("other", llm_config={"model": "m"})

    @user.register_for_execution()
    @other.register_for_llm(api_style="function")
    @agent.register_for_llm(name="plus", description="Adds.")
    def add(a: int) -> int:
        return a + 1

    assert (add(1), user.function_map["plus"](a="1"), offered(agent)) == (2, "2", ["plus"])
    assert other.llm_config["functions"] == [agent.llm_config["tools"][0]["function"]]


def test_bound_methods_can_be_tools(agent):
    class Shop:
        def price(self, item: str) -> str:
            return item

    user = proxy()
    autogen.register_function(Shop().price, caller=agent, executor=user, name="cost", description="d")
    assert (offered(agent), user.function_map["cost"](item="tea")) == (["cost"], "tea")


@pytest.mark.parametrize("key", ["tools", "functions"])
def test_signatures_are_added_replaced_and_removed(server, key):
    agent = autogen.AssistantAgent("bot", llm_config=server.model("m", then="x"))
    update = agent.update_tool_signature if key == "tools" else agent.update_function_signature
    schema = {"type": "function", "function": {"name": "f"}} if key == "tools" else {"name": "f"}
    update(schema, is_remove=False)
    with pytest.warns(UserWarning):
        update(schema, is_remove=None)
    agent.generate_reply([{"content": "q"}])
    update("f", is_remove=True)
    agent.generate_reply([{"content": "q"}])
    assert ([request.get(key) for request in server.requests], key in agent.llm_config) == ([[schema], None], False)


def test_the_function_map_merges_warns_and_removes():
    user = proxy(function_map={"f": str, "g": str})
    with pytest.warns(UserWarning):
        user.register_function({"f": int, "g": None, "h": str})
    assert user.function_map == {"f": int, "h": str}
    assert [user.can_execute_function(names) for names in ("f", ["f", "h"], ["f", "g"])] == [True, True, False]
