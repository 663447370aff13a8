"""The types, defaults, callables and results that people write, as a model meets them."""

import asyncio
import collections
import dataclasses
import datetime as dt
import enum
import functools
import inspect
import ipaddress
import itertools
import json
import math
import sqlite3
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Optional, TypedDict

import jsonschema
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, SecretStr, Strict
from pydantic_core import to_jsonable_python
from support import proxy

from tertulia.session import Session
from tertulia.tools import get_function_schema


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1


class Place(TypedDict):
    town: str
    floor: NotRequired[int]


class Pair(NamedTuple):
    name: str
    count: int


@dataclasses.dataclass
class Box:
    size: tuple[int, int]


class Booking(BaseModel):
    model_config = ConfigDict(strict=True)
    day: dt.date
    colour: Colour


class Tree(BaseModel):
    default: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Client:
    def __repr__(self):
        return "Client(key=hunter2)"


def parameters(function):
    return get_function_schema(function, name="f", description="d")["function"]["parameters"]


def execute(function, arguments=None, call=lambda method, *args: method(*args)):
    user = proxy()
    user.register_for_execution("f")(function)
    return call(user.execute_function, {"name": "f", "arguments": json.dumps(arguments or {})})[1]["content"]


def taking(annotation):
    def tool(x):
        tool.got = x

    tool.__annotations__ = {"x": annotation}
    return tool


DAY = dt.date(2030, 1, 2)
LEAVES = [
    (int, 7), (float, 1.5), (bool, True), (str, '["text"]'), (bytes, b"ab"), (Decimal, Decimal("1.10")),
    (Fraction, Fraction(1, 3)), (complex, 1 + 2j), (dt.date, DAY), (dt.time, dt.time(9, 30)),
    (dt.datetime, dt.datetime(2030, 1, 2, 9, 30)), (dt.timedelta, dt.timedelta(hours=2)), (Path, Path("a/b")),
    (uuid.UUID, uuid.UUID(int=5)), (ipaddress.IPv4Address, ipaddress.IPv4Address("192.0.2.1")),
    (HttpUrl, HttpUrl("https://example.com/")), (Colour, Colour.RED), (Level, Level.LOW), (Literal["a"], "a"),
    (Literal[1, "b"], 1), (Literal[Colour.BLUE], Colour.BLUE), (Place, {"town": "Oslo"}), (Pair, Pair("a", 1)),
    (Box, Box((1, 2))), (Booking, Booking(day=DAY, colour=Colour.RED)), (Tree, Tree(default=[Tree()])),
    (Annotated[dt.date, Strict()], DAY), (Annotated[Cat | Dog, Field(discriminator="kind")], Dog(kind="dog")),
    (list, [1, "a"]), (tuple, (1, "a")), (dict, {"a": 1}), (set[int], {1}), (frozenset[str], frozenset("a")),
    (Any, {"a": [1]}), (collections.Counter[str], collections.Counter("aab")),
]  # fmt: skip
WRAPPERS = [
    lambda t, v: (list[t], [v, v]),
    lambda t, v: (Sequence[t], [v]),
    lambda t, v: (Iterable[t], [v]),
    lambda t, v: (Collection[t], [v]),
    lambda t, v: (tuple[t, ...], (v,)),
    lambda t, v: (tuple[t, int], (v, 3)),
    lambda t, v: (dict[int, t], {4: v}),
    lambda t, v: (Mapping[str, t], {"k": v}),
    lambda t, v: (Optional[t], v),  # noqa: UP045
    lambda t, v: (Annotated[t, "A note"], v),
]


def schemas_in(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for one in (*inner, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(one, dict):
            yield from schemas_in(one)


@settings(max_examples=300)
@given(st.sampled_from(LEAVES), st.lists(st.sampled_from(WRAPPERS), max_size=3), st.booleans())
def test_the_json_that_a_schema_asks_for_arrives_as_the_value(leaf, wrappers, as_text):
    annotation, value = functools.reduce(lambda pair, wrap: wrap(*pair), wrappers, leaf)
    tool, written = taking(annotation), to_jsonable_python(value, fallback=str)
    schema = json.loads(json.dumps(parameters(tool), allow_nan=False))
    jsonschema.validate({"x": written}, schema)
    for one in schemas_in(schema):
        assert not one.keys() & {"prefixItems", "uniqueItems", "oneOf", "const", "discriminator"}
        assert "(?!" not in one.get("pattern", "") and (one.get("type") != "array" or "items" in one)
    if as_text and isinstance(written, list | dict) and leaf[0] is not Any:
        written = json.dumps(written)
    assert (execute(tool, {"x": written}), tool.got) == ("null", value)


def test_json_text_is_read_at_any_depth_but_only_where_text_does_not_fit():
    tool = taking(list[Place])
    execute(tool, {"x": ['{"town": "[1]"}']})
    assert tool.got == [{"town": "[1]"}]
    assert "x: Input should be a valid list" in execute(tool, {"x": "[oops"})
    assert "finite" in execute(taking(int), {"x": math.nan})


def test_a_field_gives_its_default_limits_and_description():
    def f(
        town: str = Field(description="Where"),
        days: int = Field(3, ge=1, le=7, description="How long"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        unit: Annotated[str, Field(default="C", max_length=1)] = "C",
    ):
        tags.append("seen")
        return [town, days, tags, unit]

    schema = parameters(f)
    assert schema["required"] == ["town"]
    days = {"type": "integer", "minimum": 1, "maximum": 7, "default": 3, "description": "How long"}
    assert schema["properties"]["days"] == days
    for arguments in ({"town": "Oslo"}, {"town": "Oslo", "days": None, "tags": None}):
        assert execute(f, arguments) == '["Oslo", 3, ["seen"], "C"]'
    assert "town: Field required" in execute(f)
    assert "less than or equal to 7" in execute(f, {"town": "Oslo", "days": 8})


def test_a_docstring_describes_the_parameters():
    def f(town: str, days: Annotated[int, "How long"], session: Session):
        """Forecast.

        Args:
            town (str): Where, for
                example: Oslo.
            days: Overruled.
            session: Not for the model.

        Returns:
            The weather.
        """

    schema = get_function_schema(f, description=inspect.getdoc(f))["function"]
    assert schema["description"] == "Forecast.\n\nReturns:\n    The weather."
    notes = [one["description"] for one in schema["parameters"]["properties"].values()]
    assert notes == ["Where, for example: Oslo.", "How long"]


def test_defaults_that_json_cannot_hold_are_not_shown():
    def f(
        limit: float = math.inf,
        key: SecretStr = SecretStr("hunter2"),  # noqa: B008
        other: Any = Client(),  # noqa: B008
        db: Client = Client(),  # noqa: B008
        done: Callable[[], None] | None = None,
        note: Annotated[str, "A note"] | None = None,
    ): ...

    shown = parameters(f)["properties"]
    assert (list(shown), shown["note"]["description"]) == (["limit", "key", "other", "note"], "A note")
    assert [name for name in shown if "default" in shown[name]] == ["note"]
    with pytest.raises(TypeError, match=r"partial\(f, x=\.\.\.\)"):
        parameters(taking(Client))


def orders(db: Client, customer: str, item: "str", **more):
    """Lists orders."""
    return f"{item} for {customer}"


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


BOUND = functools.partial(orders, db=Client(), customer="c-17")


@pytest.mark.parametrize(
    "tool",
    [
        BOUND,
        logged(BOUND),
        functools.partial(orders, Client(), "c-17"),
        functools.partial(logged(functools.partial(orders, Client())), customer="c-17"),
        functools.update_wrapper(functools.partial(orders, Client(), customer="c-17"), orders),
    ],
)
def test_what_a_partial_binds_is_not_the_models_to_see_or_set(tool):
    schema = get_function_schema(tool, description="d")["function"]
    assert schema["name"] in ("orders", "wrapper") and list(schema["parameters"]["properties"]) == ["item"]
    assert execute(tool, {"item": "tea"}) == "tea for c-17"
    assert execute(tool, {"item": "tea", "customer": "c-99"}).startswith("Error: There is no parameter 'customer'")


def test_every_kind_of_callable(call):
    class Doubler:
        async def __call__(self, n: int):
            return 2 * n

        @classmethod
        @logged
        def of_class(cls, n: int):
            return 2 * n

    def by_position(n: int, times: int = 2, /):
        return times * n

    @functools.wraps(Doubler().__call__)
    def blocking(n):
        return asyncio.run(Doubler()(n))

    async def stream(n: int):
        yield 2 * n

    for tool in (
        Doubler(),
        blocking,
        Doubler.of_class,
        by_position,
        functools.lru_cache(by_position),
        logged(Doubler()),
    ):
        assert (parameters(tool)["required"], execute(tool, {"n": "4"}, call)) == (["n"], "8")
    assert execute(stream, {"n": 4}, call) == "[8]"


def test_the_session_is_supplied_and_cannot_be_forged(call):
    def who(greeting: str, session: Session, again: "Session | None" = None):
        return f"{greeting} {session.user} {again.user}"

    assert list(parameters(who)["properties"]) == ["greeting"]
    with Session("ana").use():
        assert execute(who, {"greeting": "hi"}, call) == "hi ana ana"
        assert execute(who, {"greeting": "hi", "session": {"user": "ben"}}, call).startswith("Error:")


def rows():
    return sqlite3.connect(":memory:").execute("select 1, 'a'")


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        (lambda: np.arange(1200), str(list(range(1200)))),
        (lambda: {"a": np.arange(1200), "b": np.int64(2)}, json.dumps({"a": list(range(1200)), "b": 2})),
        (lambda: pd.DataFrame({"n": range(99)}), "n\n" + "".join(f"{n}\n" for n in range(99))),
        (lambda: pd.DataFrame({"k": ["a"], "n": [1]}).groupby("k").n.sum(), "k,n\na,1\n"),
        (lambda: (n * n for n in range(3)), "[0, 1, 4]"),
        (lambda: np.array(["2030-01-02"], dtype="datetime64[s]"), '["2030-01-02T00:00:00"]'),
        (rows, '[[1, "a"]]'),
        (lambda: 10**5000, "1" + "0" * 5000),
    ],
    ids=itertools.count(),
)
def test_results_reach_the_model_whole(call, tool, text):
    assert execute(tool, call=call) == text
    plain = call(proxy(function_map={"f": tool}).execute_function, {"name": "f"})[1]["content"]
    assert plain.translate(str.maketrans("'()", '"[]')) == text


@pytest.mark.parametrize(
    "tool", [lambda: "x" * 10**6, lambda: itertools.repeat("y" * 50), lambda: np.zeros((3000, 3000), dtype="int8")]
)
def test_a_huge_result_is_cut_and_says_so(tool):
    text = execute(tool)
    assert 400_000 < len(text) < 400_200 and "cut here, after 400,000 characters" in text[-100:]
