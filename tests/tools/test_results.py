"""Results that would lose their meaning as a repr."""

import sqlite3

import pandas
import pytest
import sqlalchemy
from support import proxy

from tertulia import ConversableAgent


def sqlite_rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute("SELECT 7 AS n").fetchall()


def sqlalchemy_rows():
    with sqlalchemy.create_engine("sqlite://").connect() as database:
        return database.execute(sqlalchemy.text("SELECT 7 AS n")).all()


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda: pandas.Series({2021: 10, 2022: 20, 2023: 35}), "2021,10\n2022,20\n2023,35\n"),
        (lambda: pandas.DataFrame({"v": [3, 5, 7]}).query("v > 4"), ",v\n1,5\n2,7\n"),
        (lambda: pandas.DataFrame({"v": [3, 5]}), "v\n3\n5\n"),
        (sqlite_rows, '[{"n": 7}]'),
        (sqlalchemy_rows, '[{"n": 7}]'),
    ],
)
def test_labels_and_column_names_reach_the_model(function, text):
    user = proxy()
    user.register_for_execution("f")(function)
    assert user.execute_function({"name": "f"}, call_id="c")[1]["content"] == text


def test_a_subclass_gets_a_tool_responses_content_as_text():
    class Relay(ConversableAgent):
        def relayed(self, response):
            return self._str_for_tool_response(response)

    assert Relay("relay").relayed({"role": "tool", "content": 7}) == "7"
