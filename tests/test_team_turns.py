"""What a team shows, checks and takes in beside the user's words."""

import asyncio
import base64
import json
from pathlib import Path

import pytest
from pydantic import BaseModel
from support import Ends, Refuse, proxy

from tertulia import Answer, AssistantAgent, Budget, GroupChat, GroupChatManager, Refused, Session, Team, events
from tertulia.errors import ConfigError, ModelError
from tertulia.testing import Call

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
CODE = "Let me see.\n```python\nprint('hush', 6 * 7)\n```\nOne moment."


class Ticket(BaseModel):
    title: str
    priority: int


def assistant(server, *replies, name="bot", **settings):
    return AssistantAgent(name, llm_config=server.model(name, *replies), **settings)


def group_team(server, *members, user_is_member=True, method="round_robin", **settings):
    user = proxy()
    group = GroupChat([*([user] if user_is_member else []), *members], speaker_selection_method=method)
    return Team(user, GroupChatManager(group), **settings)


@pytest.fixture(params=["sync", "async"])
def streamed(request):
    """`streamed(team)` gives one turn's events and its answer."""

    async def collect(team):
        return [event async for event in team.a_stream("q")]

    def run(team):
        *seen, answer = team.stream("q") if request.param == "sync" else asyncio.run(collect(team))
        assert isinstance(answer, Answer)
        return seen, answer

    return run


def words(seen):
    return [event.text for event in seen if isinstance(event, events.Token)]


def test_words_stream_beside_a_tool_of_which_only_name_and_status_show(server, streamed):
    def balance(account: str) -> str:
        """Look it up."""
        return "hush-result"

    bot = assistant(
        server, Call("balance", account="hush-argument"), "You have 5 euros. TERMINATE", functions=[balance]
    )
    seen, answer = streamed(Team(proxy(), bot))
    assert len(words(seen)) > 1 and "".join(words(seen)) == answer.text == "You have 5 euros."
    assert [(e.name, e.status) for e in seen if isinstance(e, events.CallStatus)] == [
        ("balance", "running"),
        ("balance", "done"),
    ]
    assert "hush" not in repr(seen) and "hush-result" in server.prompt("bot")


@pytest.mark.parametrize(
    ("stream", "messages"), [(None, ["Let me see.", "42."]), (True, [CODE, "42."]), (False, [])], ids=str
)
def test_code_that_is_run_shows_only_when_asked_for(server, streamed, stream, messages):
    seen, answer = streamed(Team(proxy(code_execution_config={}), assistant(server, CODE, "42."), stream=stream))
    assert [event.text for event in seen if isinstance(event, events.TextEnded)] == messages
    assert "".join(words(seen)) == "".join(messages)
    assert ("hush" in repr(seen), answer.text) == (bool(stream), "42.")


def test_code_that_was_cut_off_is_not_shown_either(server, streamed):
    bot = assistant(server, Ends("Let me see.\n```python\nprint('hush", "length"), "42.")
    assert "".join(words(streamed(Team(proxy(code_execution_config={}), bot))[0])) == "Let me see.42."


@pytest.mark.parametrize("runs_code", [False, {}])
def test_a_block_that_is_not_run_is_part_of_the_answer(server, streamed, runs_code):
    text = 'Use this:\n```json\n{"a": 1}\n```\nThat is all.'
    seen, answer = streamed(Team(proxy(code_execution_config=runs_code), assistant(server, text)))
    assert "".join(words(seen)) == answer.text == text


def test_words_that_a_hook_may_redact_wait_for_it(server, streamed):
    bot = assistant(server, "The card is 4111.")
    bot.register_hook("process_message_before_send", lambda message, **_: message.replace("4111", "hidden"))
    assert words(streamed(Team(proxy(), bot))[0]) == ["The card is hidden."]


@pytest.mark.parametrize(("chosen", "stream", "shown"), [(1, None, "Final."), (0, None, ""), (0, True, "Note.")])
def test_in_a_group_words_stream_when_they_are_the_users(server, streamed, chosen, stream, shown):
    members = [assistant(server, "Note.", name="first"), assistant(server, "Final.", name="last")]
    seen, _ = streamed(group_team(server, *members, answer_from=members[chosen], stream=stream))
    assert "".join(words(seen)) == shown


def test_a_group_that_is_cut_short_gives_no_inner_note_as_its_answer(server, call):
    def team(*later, **settings):
        return group_team(server, assistant(server, "Note.", name="a"), assistant(server, *later, name="b"), **settings)

    answer = call(team(budget=Budget(tokens=1)).ask, "q")
    assert (answer.text, answer.stop_reason) == ("", "budget")
    with pytest.raises(Exception, match="401") as caught:
        call(team(Refuse(401)).ask, "q")
    assert caught.value.answer.text == ""


def test_leaving_a_stream_stops_the_turn_and_the_team_goes_on(server):
    async def wait() -> str:
        """Never ends."""
        await asyncio.Event().wait()

    team = Team(proxy(), assistant(server, Call("wait"), "Ok.", functions=[wait]))
    stream = team.stream("q")
    assert next(stream).status == "running"
    stream.close()
    assert team.ask("again").text == "Ok."


def test_a_function_is_run_in_a_group_that_the_user_is_not_in(server, call):
    def ping() -> str:
        """Ping."""
        return "pong"

    members = [assistant(server, Call("ping"), functions=[ping]), assistant(server, "TERMINATE", name="other")]
    call(group_team(server, *members, user_is_member=False).ask, "q")
    assert "pong" in server.prompt("other")


def test_a_typed_answer_goes_back_with_the_reason_until_it_fits(server, call):
    bot = assistant(server, "A broken lamp.", '{"title": "Lamp"}', '```json\n{"title": "Lamp", "priority": 2}\n```')
    answer = call(Team(proxy(), bot, output=Ticket).ask, "q")
    assert answer.value == Ticket(title="Lamp", priority=2) == Ticket(**json.loads(answer.text))
    assert '"priority"' in server.prompt("bot", 0) and "priority Field required" in server.prompt("bot")
    assert answer.cost["usage_including_cached_inference"]["bot"]["total_tokens"] == 330


def test_a_typed_answer_is_repaired_twice_at_most(server, call):
    with pytest.raises(ModelError, match="does not fit Ticket"):
        call(Team(proxy(), assistant(server, "a", "b", "c", "unused"), output=Ticket).ask, "q")
    assert len(server.requests) == 3


def test_a_group_gives_a_typed_answer(server, call):
    members = [assistant(server, "Lamp.", name="a"), assistant(server, "Urgent.", '{"title": "x", "priority": 1}')]
    assert call(group_team(server, *members, output=Ticket).ask, "q").value.priority == 1
    assert "Lamp." in server.prompt("bot")


def refuse_secrets(text):
    if "secret" in text:
        raise Refused("Not here.")
    return text.replace("4111", "[card]")


def test_input_is_checked_before_anything_reads_it(server, call):
    team = Team(proxy(), assistant(server, "Ok."), check_input=refuse_secrets)
    refused = call(team.ask, "a secret")
    assert (refused.text, refused.stop_reason, call(team.ask, "I pay by 4111").text) == ("Not here.", "refused", "Ok.")
    assert "[card]" in server.prompt("bot") and "secret" not in server.prompt("bot")


@pytest.mark.parametrize(("reply", "text"), [("It is 4111.", "It is [card]."), ("The secret is out.", "Not here.")])
def test_an_answer_is_checked_before_any_of_it_is_shown(server, streamed, reply, text):
    seen, answer = streamed(Team(proxy(), assistant(server, reply), check_answer=refuse_secrets, stream=True))
    assert (seen, answer.text) == ([], text)


def test_a_check_that_returns_no_text_is_a_clear_error(server):
    with pytest.raises(ConfigError, match="check_answer must return the text"):
        Team(proxy(), assistant(server, "Hi."), check_answer=lambda text: True).ask("q")


def test_a_team_keeps_one_session_across_turns(server, call):
    def count(text):
        state = Session.current().state
        state["turns"] = state.get("turns", 0) + 1
        return f"{text} {state['turns']}"

    team = Team(proxy(), assistant(server, "Turn", "Turn"), check_answer=count)
    assert [call(team.ask, "q").text for _ in range(2)] == ["Turn 1", "Turn 2"]


def test_code_reads_a_copy_of_an_attached_file(server, call):
    Path("sales.csv").write_bytes(original := b"\xef\xbb\xbfitem,n\r\ntea,3\r\n")
    code = "```python\nprint(len(open('sales.csv').readlines()), 'lines'); open('sales.csv', 'w')\n```"
    team = Team(proxy(code_execution_config={"work_dir": "w"}), assistant(server, code, "Done."))
    call(team.ask, "Count.", files=["sales.csv"])
    assert "- sales.csv (18 bytes)\n  It begins:\n  | item,n\n  | tea,3" in server.prompt("bot", 0)
    assert "2 lines" in server.prompt("bot") and Path("sales.csv").read_bytes() == original


def test_a_team_that_cannot_open_files_is_given_their_text_and_pictures(server, call):
    Path("notes.md").write_text("one\n" * 9 + "```sh\nlast\n```\n")
    Path("dot.png").write_bytes(PNG)
    call(Team(proxy(), assistant(server, "Seen.")).ask, "Look.", files=["notes.md", "dot.png"])
    *_, note, picture = server.requests[0]["messages"][-1]["content"]
    assert "| last" in note["text"] and "```" not in note["text"]
    assert picture["image_url"]["url"].startswith("data:image/png")


def test_a_notebook_shows_the_text_as_text_and_the_pictures(server):
    code = f"```python\nopen('plot.png', 'wb').write({PNG!r})\n```"
    user, bot = proxy(code_execution_config={}), assistant(server, *[code, "<b>Done</b>. TERMINATE"] * 2)
    for result in (Team(user, bot).ask("q"), user.initiate_chat(bot, message="q")):
        page = result._repr_html_()
        assert "&lt;b&gt;Done" in page and '<img src="data:image/png;base64,' in page
