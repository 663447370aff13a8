"""The log belongs to the conversation, not to a version of the team."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runtime.bench import team_with
from support import proxy

from tertulia import (
    AssistantAgent,
    ConversableAgent,
    GroupChat,
    GroupChatManager,
    Session,
    Team,
    _bridge,
    needs_approval,
)
from tertulia.messages import origin_of
from tertulia.runtime.conversation import Conversation
from tertulia.runtime.history import History
from tertulia.testing import Call


class Deployed:
    """A conversation whose `team` can be replaced between turns."""

    def __init__(self, url, team):
        self.team = team
        self.chat = Conversation(lambda: self.team(), url)


def shop(deeds):
    def charge(euros: int, session: Session) -> str:
        session.state["charged"] = session.state.get("charged", 0) + euros
        return deeds.append("charge") or "receipt 77"

    @needs_approval
    def ship() -> str:
        return deeds.append("ship") or "shipped"

    return charge, ship


def group(server, *names, tools=(), **options):
    user, members = proxy(), [AssistantAgent(name, f"You are {name}.", server.model(name)) for name in names]
    for member in members:
        for tool in tools:
            member.register_for_execution()(member.register_for_llm(description="A tool.")(tool))
    chat = GroupChat(members, **{"max_round": len(names) + 1, "speaker_selection_method": "round_robin", **options})
    return Team(user, GroupChatManager(chat))


def test_recorded_results_stand_under_new_words_names_and_models(url, server):
    def reworded():
        team = team_with(server.model("new", "Done.", temperature=1), charge, ship, name="helper")
        team.lead.update_system_message("A new prompt.")
        return team

    charge, ship = shop(deeds := [])
    old = server.model("old", Call("charge", euros=5), Call("ship"))
    site = Deployed(url, lambda: team_with(old, charge, ship))
    site.chat.ask("Buy")
    charge.__doc__, site.team = "Reworded.", reworded
    assert site.chat.ask("yes").text == "Done." and deeds == ["charge", "ship"] and len(server.requests) == 3
    assert server.prompt("new").startswith("A new prompt.\nBuy") and site.chat.state == {"charged": 5}


@pytest.mark.parametrize("repeats", [False, True])
def test_a_team_that_takes_another_path_goes_on_from_the_messages_so_far(url, server, repeats):
    def with_a_greeter():
        server.model("greeter", then="Welcome.")
        return group(
            server, "greeter", "bot", tools=tools, max_round=8 if repeats else 6, speaker_selection_method=choose
        )

    def choose(last, chat):
        if last.name == "user":
            return chat.agents[0]
        return None if chat.messages[-1]["content"] == "Done." else chat.agents[1]

    tools = shop(deeds := [])
    config = server.model(
        "bot", Call("charge", euros=5), Call("ship"), *[Call("charge", euros=5)] * repeats, Call("ship"), "Done."
    )
    site = Deployed(url, lambda: team_with(config, *tools))
    site.chat.ask("Buy a hat")
    site.team = with_a_greeter
    answer = site.chat.ask("yes")
    assert (answer.status, answer.text, deeds, site.chat.state) == ("done", "Done.", ["charge", "ship"], {"charged": 5})
    assert server.prompt("bot").count("Buy a hat") == 1 and "receipt 77" in server.prompt("bot")


def test_an_approval_is_not_carried_over_to_another_call(url, server):
    @needs_approval
    def pay(euros: int) -> str:
        return paid.append(euros) or "paid"

    def asks_first():
        team = team_with(config, pay)
        team.user.human_input_mode = "ALWAYS"
        return team

    paid, config = [], server.model("bot", Call("pay", euros=10), Call("pay", euros=5000))
    site = Deployed(url, lambda: team_with(config, pay))
    site.chat.ask("Pay")
    site.team = asks_first
    assert "5000" in site.chat.ask("yes").text
    assert site.chat.ask("").approval and not paid


@pytest.mark.parametrize("how", ["withdraw", "fail"])
def test_what_ran_is_kept_when_the_new_team_cannot_replay_it(url, server, how):
    def broken():
        raise RuntimeError("A bad deployment.")

    tools = shop(deeds := [])
    config = server.model("bot", Call("charge", euros=5), Call("ship"), then="Fine.")
    site = Deployed(url, good := lambda: team_with(config, *tools))
    site.chat.ask("Buy a hat")
    if how == "withdraw":
        site.team = lambda: group(server, "other", "bot")
        site.chat.withdraw()
    else:
        site.team = broken
        with pytest.raises(RuntimeError):
            site.chat.ask("no, in blue")
    site.team = good
    site.chat.ask("Well?")
    assert all(text in server.prompt("bot") for text in ("Buy a hat", "receipt 77", "in blue" * (how == "fail")))
    assert deeds == ["charge"] and site.chat.state == {"charged": 5}


def test_members_who_are_new_renamed_or_back_have_heard_it_all_once(url, server):
    for name in "abcd":
        server.model(name, then=lambda request, name=name: f"{name} says {len(server.requests)}")
    site = Deployed(url, None)
    for text, names in (("first", "ab"), ("second", "cb"), ("third", "bdc"), ("fourth", "ab")):
        site.team = lambda names=names: group(server, *names)
        said = site.chat.ask(text).transcript
        assert [message["name"] for message in said] == ["user", *names]
    for name in "ab":
        heard = [message["content"].rpartition(": ")[2] for message in server.asked(name)[-1]["messages"][1:]]
        assert [text for text in heard if "says" not in text] == ["first", "second", "third", "fourth"]
        assert [int(text.split()[-1]) for text in heard if "says" in text][:7] == [1, 2, 3, 4, 5, 6, 7]


def test_a_pair_becomes_a_group_and_a_pair_again(url, server):
    server.model("a", then="From a."), server.model("bot", then="From bot.")
    site = Deployed(url, None)
    pair = lambda: team_with(server.model("bot"))  # noqa: E731
    for text, site.team in (("first", pair), ("second", lambda: group(server, "a", "bot")), ("third", pair)):
        site.chat.ask(text)
    assert all(server.prompt("a").count(text) == 1 for text in ("first", "From bot.", "second"))
    assert [server.prompt("bot").count(text) for text in ("first", "second", "third", "From a.", "From bot.")] == [
        1,
        1,
        1,
        1,
        2,
    ]


def test_a_redaction_outlives_a_restart_and_a_new_name(url, server):
    def team(name):
        made = team_with(server.model("bot", then="Ok."), name=name)
        made.lead.register_hook("process_last_received_message", lambda text: text.replace("4111", "****"))
        return made

    id = None
    for name, text in (("bot", "Card 4111"), ("bot", "Hello"), ("helper", "Hi"), ("helper", "Bye")):
        chat = Conversation(lambda name=name: team(name), url, id)
        id = chat.id
        chat.ask(text)
        chat._opened.histories.take(id)
        assert "Card ****" in server.prompt("bot") and "4111" not in server.prompt("bot")


class Editing(ConversableAgent):
    """Does to its own history what the user's message says."""

    def __init__(self, name):
        super().__init__(name, "Old.", human_input_mode="NEVER")
        self.replies = 0

    def generate_reply(self, messages=None, sender=None, **_):
        history = self.chat_messages[sender]
        match history[-1]["content"]:
            case "clear":
                self.clear_history(nr_messages_to_preserve=1)
            case "edit":
                history[0]["content"] += "!"
            case "insert":
                history.insert(0, {"role": "user", "content": "A plain dict."})
            case "prompt":
                self.update_system_message(f"Changed {self.replies}.")
            case "ran":
                origin_of(history[0]).code_ran = True
        self.replies += 1
        return f"<{self.name} {self.replies} of {len(history)}>"

    def snapshot_state(self):
        return {"replies": self.replies}

    def restore_state(self, memory):
        self.replies = memory["replies"]


def editors(size):
    members = [Editing(f"m{number}") for number in range(size)]
    return Team(proxy(), GroupChatManager(GroupChat(members, max_round=4, speaker_selection_method="round_robin")))


def known(team):
    chats = {
        (agent.name, peer.name): said for agent in team.agents for peer, said in agent.chat_messages.items() if said
    }
    return chats, team.lead.groupchat.messages, [agent.system_message for agent in team.agents]


@settings(max_examples=40)
@given(
    st.integers(2, 4),
    st.lists(st.tuples(st.sampled_from(["hi", "clear", "edit", "insert", "prompt", "ran"]), st.booleans()), max_size=6),
)
def test_a_team_rebuilt_from_the_log_equals_one_that_lived_on(size, turns):
    living, log, history = editors(size), [], History([], 0)
    for number, (text, is_cached) in enumerate(turns):
        history = history if is_cached else History(map(json.loads, log), number)
        _bridge.run(history.restore(rebuilt := editors(size)))
        assert rebuilt.ask(text).transcript == living.ask(text).transcript
        assert known(rebuilt) == known(living)
        log.append(json.dumps(entry := history.entry({}, number + 1)))
        history.advance(entry, number + 1)
    if all(text == "hi" for text, _ in turns):
        assert "".join(log).count("<m0 1 of") == bool(turns)
