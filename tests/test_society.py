import pytest
from autogen.agentchat.contrib.society_of_mind_agent import SocietyOfMindAgent
from support import proxy, said

from tertulia import AssistantAgent, Budget, GroupChat, GroupChatManager, Team
from tertulia.testing import Call, ScriptedModel


def inner_group(llm_config):
    members = [AssistantAgent(name, llm_config=llm_config) for name in ("writer", "critic")]
    return GroupChatManager(GroupChat(members, max_round=3, speaker_selection_method="round_robin"))


def test_each_reply_is_a_fresh_inner_chat_that_knows_the_outer_one(server, call, capsys):
    manager = inner_group(server.model("m", "draft 1", "Final 1. TERMINATE", "draft 2", "TERMINATE"))
    user, society = proxy(default_auto_reply="again"), SocietyOfMindAgent("society", manager)
    result = call(user.initiate_chat, society, message="task", max_turns=2, silent=True)
    assert said(result) == ["task", "Final 1.", "again", "draft 2"]
    assert said(server.asked("m")[2]["messages"])[1:] == ["user: task", "society: Final 1.", "society: again"]
    assert result.cost["usage_including_cached_inference"]["m"]["total_tokens"] == 440
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("prompt", [None, "Answer in French."])
def test_a_model_prepares_the_reply(server, call, prompt):
    manager = inner_group(server.model("m", "draft", "fine"))
    society = SocietyOfMindAgent("society", manager, prompt, llm_config=server.model("own", "reply"))
    assert said(call(proxy().initiate_chat, society, message="task", max_turns=1)) == ["task", "reply"]
    *discussion, closing = server.asked("own")[0]["messages"]
    assert said(discussion) == ["society: task", "writer: draft", "critic: fine"]
    assert closing["role"] == "user"
    assert (prompt or "private") in closing["content"]


def test_a_function_prepares_the_reply(call):
    manager = inner_group(ScriptedModel("draft", "fine").llm_config)
    society = SocietyOfMindAgent("society", manager, lambda agent, messages: f"{agent.name}: {said(messages)}")
    assert call(society.generate_reply, [{"content": "task"}]) == "society: ['task', 'draft', 'fine']"


def test_terminate_and_calls_do_not_wake_the_group(call):
    manager = inner_group(ScriptedModel().llm_config)
    society = SocietyOfMindAgent("society", manager, human_input_mode="NEVER", function_map={"look": lambda: "found"})
    asker = AssistantAgent("asker", llm_config=ScriptedModel(Call("look"), "TERMINATE").llm_config)
    assert said(call(society.initiate_chat, asker, message="task")) == ["task", None, "found", "TERMINATE"]


def test_the_group_is_inside_budgets_and_teams(server, call):
    manager = inner_group(server.model("m", then="words"))
    society = SocietyOfMindAgent("society", manager)
    with pytest.raises(ValueError, match="none is known for m"):
        call(proxy().initiate_chat, society, message="task", budget=Budget(usd=1))
    assert call(proxy().initiate_chat, society, message="task", budget=Budget(tokens=100)).stop_reason == "budget"
    team = Team(proxy(), society)
    assert set(manager.groupchat.agents) < set(team.agents)
    assert call(team.ask, "task").text == "words"


def test_bad_settings():
    with pytest.raises(ValueError, match="needs a model"):
        SocietyOfMindAgent("society", inner_group(False), "Sum up.")
    with pytest.raises(ValueError, match="not GroupChat"):
        SocietyOfMindAgent("society", inner_group(False).groupchat)
