import pytest
from autogen.agentchat.contrib.compressible_agent import CompressibleAgent
from support import Refuse, logged, proxy, said

from tertulia import Budget
from tertulia.context import TextMessageContentName, TransformMessages
from tertulia.testing import Call, ScriptedModel

LONG = "word " * 60
SUMMARY = "Summary of the conversation so far:\nnotes"


def compressing(llm_config, **config):
    config = {"mode": "COMPRESS", "trigger_count": 150, **config}
    return CompressibleAgent("a", "Help.", llm_config=llm_config, compress_config=config)


def chat(call, agent, turns=3, **settings):
    user = proxy(default_auto_reply="more")
    return user, call(user.initiate_chat, agent, message="task", max_turns=turns, **settings)


@pytest.mark.parametrize("broadcast", [True, False])
def test_the_middle_becomes_a_summary(server, call, broadcast):
    agent = compressing(server.model("m", f"1 {LONG}", f"2 {LONG}", "notes", "done"), broadcast=broadcast)
    user, result = chat(call, agent)
    assert said(agent.chat_messages[user]) == ["task", SUMMARY, f"2 {LONG}", "more", "done"]
    assert said(server.asked("m")[2]["messages"])[1:] == [f"a: 1 {LONG}\n\nuser: more"]
    assert said(server.asked("m")[3]["messages"]) == ["Help.", "task", SUMMARY, f"2 {LONG}", "more"]
    roles = [message["role"][0] for message in result.chat_history]
    assert "".join(roles) == ("asuau" if broadcast else "auauau")
    assert result.cost["usage_including_cached_inference"]["m"]["total_tokens"] == 4 * 110


def test_compression_is_budgeted(server, call):
    agent = compressing(server.model("m", LONG, LONG, "notes"))
    assert chat(call, agent, budget=Budget(tokens=300))[1].stop_reason == "budget"
    assert len(server.requests) == 3


def test_a_result_keeps_its_call(server, call):
    agent = compressing(server.model("m", LONG * 2, Call("look"), "notes", "done"), leave_last_n=1, trigger_count=200)
    user = proxy(function_map={"look": lambda: LONG})
    call(user.initiate_chat, agent, message="task", max_turns=3)
    assert [m["role"] for m in server.asked("m")[-1]["messages"]] == ["system", "user", "system", "assistant", "tool"]


def test_beside_transforms_the_stored_text_stays_as_it_was(call):
    model = ScriptedModel(LONG, LONG, "notes", "done")
    agent = compressing(model.llm_config)
    TransformMessages(transforms=[TextMessageContentName()]).add_to_agent(agent)
    user, _ = chat(call, agent, silent=True)
    assert said(agent.chat_messages[user]) == ["task", SUMMARY, LONG, "more", "done"]
    assert said(model.requests[-1]["messages"])[1:3] == ["user:\ntask", SUMMARY]


def test_a_programs_own_list_is_left_alone():
    messages = [{"role": "user", "content": LONG} for _ in range(5)]
    assert compressing(ScriptedModel("notes", "done").llm_config).generate_reply(messages) == "done"
    assert len(messages) == 5


def test_an_empty_or_failed_summary_loses_nothing(server, call):
    user, _ = chat(call, agent := compressing(server.model("m", LONG, LONG, "", "done", LONG, LONG, Refuse(401))))
    assert len(agent.chat_messages[user]) == 6
    with pytest.raises(Exception, match="401") as failure:
        chat(call, agent)
    assert said(failure.value.chat_result) == ["task", LONG, "more", LONG, "more"]


def test_no_call_where_there_is_little_to_gain(call):
    with ScriptedModel("one", "two", "three") as model:
        agent = compressing(model.llm_config)
        call(proxy(default_auto_reply="more").initiate_chat, agent, message=LONG * 5, max_turns=3)


def test_a_transcript_too_long_for_the_server_is_read_whole_in_pieces(server):
    server.rules.append(lambda request: "context length exceeded" if len(str(request["messages"])) > 2500 else None)
    messages = [{"role": "user", "content": f"<{n}>{'.' * 197}"[:192]} for n in range(30)]
    compressing(server.model("m", then="notes")).generate_reply(messages)
    read = "".join(
        request["messages"][-1]["content"].split("It went on:\n")[-1]
        for request in server.requests[:-1]
        if len(str(request["messages"])) <= 2500
    )
    assert read == "\n\n".join(f"user: {message['content']}" for message in messages[1:-2])


def test_by_default_a_full_window_ends_the_chat(call, caplog):
    model = ScriptedModel("word " * 8200, name="gpt-4")
    _, result = chat(call, CompressibleAgent("a", llm_config=model.llm_config, compress_config=True))
    assert (result.stop_reason, len(model.requests)) == ("terminated", 1)
    assert "of 8,192" in caplog.text


def test_a_function_of_your_own(call, caplog):
    model = ScriptedModel(LONG, LONG, "done")
    agent = compressing(model.llm_config, mode="CUSTOMIZED", compress_function=lambda all: (True, all[::4]))
    assert said(chat(call, agent, silent=True)[1]) == ["task", "more", "done"]
    assert logged(caplog) == []


@pytest.mark.parametrize(
    ("config", "complaint"),
    [({"mode": "zip"}, "mode"), ({"mode": "CUSTOMIZED"}, "compress_function"), ({"trigger_count": 0}, "trigger_count"),
     ({"leave_last_n": -1}, "leave_last_n"), ({"leave_last": 1}, "no key 'leave_last'")],
)  # fmt: skip
def test_bad_settings(config, complaint):
    with pytest.raises(ValueError, match=complaint):
        compressing(ScriptedModel().llm_config, **config)
