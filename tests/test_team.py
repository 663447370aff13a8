import openai
import pytest
from support import Refuse, proxy, said

from autogen import AssistantAgent, Budget, GroupChat, GroupChatManager, Team
from tertulia.testing import Call


def assistant(server, name, *replies):
    return AssistantAgent(name, llm_config=server.model(name, *replies, price=1))


@pytest.mark.parametrize("mode", ["NEVER", "TERMINATE", "ALWAYS"])
def test_a_turn_runs_until_the_floor_returns_and_the_next_goes_on(server, call, typed, capsys, mode):
    team = Team(proxy(human_input_mode=mode), assistant(server, "bot", "Which city?", "Rain.\nTERMINATE"))
    answers = [call(team.ask, text) for text in ("Weather?", "Oslo")]
    assert [(answer.text, answer.stop_reason) for answer in answers] == [
        ("Which city?", "terminated"),
        ("Rain.", "terminated"),
    ]
    assert said(server.requests[1]["messages"])[1:] == ["Weather?", "Which city?", "Oslo"]
    assert answers[1].cost["usage_including_cached_inference"]["total_cost"] == pytest.approx(0.11)
    assert answers[1].transcript[0] == {"name": "user", "role": "user", "content": "Oslo"}
    assert capsys.readouterr().out == ""


def test_tools_and_code_run_within_the_turn(server, call):
    code = "```python\nopen('out.txt', 'w').write('x')\n```\nTERMINATE"
    user = proxy(function_map={"f": int}, code_execution_config={})
    answer = call(Team(user, assistant(server, "bot", Call("f"), code, "Saved.")).ask, "q")
    assert [message["role"] for message in answer.transcript] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert (answer.text, [path.rpartition("/")[2] for path in answer.files]) == ("Saved.", ["out.txt"])


@pytest.mark.parametrize(
    ("closing", "chosen", "text", "messages"),
    [("", False, "Fine.", 3), ("", True, "Draft.", 3), (" TERMINATE", True, "Draft.", 2)],
)
def test_whose_words_the_user_sees(server, call, closing, chosen, text, messages):
    members = [proxy(), assistant(server, "writer", f"Draft.{closing}"), assistant(server, "critic", "Fine.")]
    manager = GroupChatManager(GroupChat(members, speaker_selection_method="round_robin"))
    answer = call(Team(members[0], manager, members[1] if chosen else None).ask, "q")
    assert (answer.text, len(answer.transcript), answer.stop_reason) == (text, messages, "terminated")


def test_a_budget_is_for_each_turn_and_leaves_a_usable_history(server, call):
    team = Team(proxy(function_map={"f": int}), assistant(server, "bot", Call("f"), "Ok."), budget=Budget(tokens=1))
    assert [call(team.ask, text).stop_reason for text in ("one", "two")] == ["budget", "terminated"]


def test_an_error_carries_the_turn_so_far(server, call):
    team = Team(proxy(function_map={"f": int}), assistant(server, "bot", Call("f"), Refuse(401), "Ok."))
    with pytest.raises(openai.AuthenticationError) as caught:
        call(team.ask, "q")
    assert (len(caught.value.answer.transcript), call(team.ask, "again").text) == (3, "Ok.")


def test_a_team_needs_its_own_agents():
    user, lead = proxy(), proxy("lead")
    for arguments in [(user, user), (user, "lead"), (user, lead, user), (user, lead, proxy("stranger"))]:
        with pytest.raises(ValueError, match="agents"):
            Team(*arguments)
