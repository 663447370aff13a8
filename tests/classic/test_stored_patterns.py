"""A pattern as the lead of a stored conversation, whose team is built afresh for every step."""

import pytest
from autogen.agentchat.group import AgentNameTarget, ContextVariables, ReplyResult, RevertToUserTarget
from autogen.agentchat.group.patterns import DefaultPattern
from pydantic import BaseModel
from support import proxy

from autogen import ConversableAgent, UpdateSystemMessage
from tertulia import Conversation, Team, needs_approval
from tertulia.testing import Call

STORE = "sqlite:///chats.db"


@pytest.fixture
def shop(server):
    def add(item: str, context_variables: ContextVariables):
        """Add."""
        team.ran.append(item)
        context_variables["cart"].append(item)
        return ReplyResult(message="Added.", target=AgentNameTarget("till"))

    @needs_approval
    def pay(context_variables: ContextVariables):
        """Pay."""
        context_variables["paid"] = len(context_variables["cart"])

    def team():
        desk = ConversableAgent("desk", llm_config=server.model("desk"), functions=[add])
        till = ConversableAgent("till", llm_config=server.model("till"), functions=[pay, add])
        context = ContextVariables(team.first_values)
        return Team(proxy(), DefaultPattern(desk, [desk, till], None, None, context, RevertToUserTarget()))

    team.ran, team.first_values = [], {"cart": []}
    return team


def test_the_context_and_the_route_survive_a_question_and_a_fork(server, shop, call):
    server.model("desk", Call("add", item="tea"))
    server.model("till", Call("pay"), "Paid.", Call("add", item="jam"), "More?", "Forked.")
    chat = Conversation(shop, STORE)
    assert call(chat.ask, "Tea, please.").status == "waiting"

    chat = Conversation(shop, STORE, chat.id)
    assert call(chat.ask, "yes").text == "Paid."
    assert (shop.ran, chat.state["context_variables"]) == (["tea"], {"cart": ["tea"], "paid": 1})

    fork = chat.fork()
    assert call(chat.ask, "And jam.").text == "More?"
    assert call(fork.ask, "Hello?").text == "Forked."
    assert [one.state["context_variables"]["cart"] for one in (chat, fork)] == [["tea", "jam"], ["tea"]]
    assert len(server.asked("desk")) == 1 and shop.first_values == {"cart": []}


def test_a_variable_that_a_new_version_adds_reaches_an_old_conversation(server, shop):
    server.model("desk", Call("add", item="tea"))
    server.model("till", then="Yes?")
    chat = Conversation(shop, STORE)
    chat.ask("Tea.")
    shop.first_values = {"cart": [], "tier": "new"}
    chat.ask("Hello.")
    assert chat.state["context_variables"] == {"cart": ["tea"], "tier": "new"}


def test_the_answering_member_is_told_the_teams_output(server, agent):
    class Ticket(BaseModel):
        title: str

    desk = agent("desk", '{"title": "Lamp"}')
    assert Team(proxy(), DefaultPattern(desk, [desk]), desk, output=Ticket).ask("It broke.").value.title == "Lamp"
    assert "title" in server.prompt("desk", 0)


def test_context_that_is_set_after_the_team_is_built_is_what_the_first_turn_sees(server):
    updater, context = UpdateSystemMessage("The order is {order}."), ContextVariables({"order": 0})
    bot = ConversableAgent("bot", llm_config=server.model("bot", "Ok."), update_agent_state_before_reply=updater)
    team = Team(proxy(), DefaultPattern(bot, [bot], context_variables=context))
    context["order"] = 42
    team.ask("q")
    assert "The order is 42." in server.prompt("bot")
