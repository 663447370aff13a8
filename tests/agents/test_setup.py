import copy
import inspect
import threading

import pytest
from support import proxy, said

import autogen
from autogen import AssistantAgent, ConversableAgent, UserProxyAgent


@pytest.mark.parametrize(
    ("function", "order"),
    [
        (
            ConversableAgent,
            "name system_message is_termination_msg max_consecutive_auto_reply human_input_mode function_map "
            "code_execution_config llm_config default_auto_reply description chat_messages silent",
        ),
        (
            AssistantAgent,
            "name system_message llm_config is_termination_msg max_consecutive_auto_reply human_input_mode description",
        ),
        (
            UserProxyAgent,
            "name is_termination_msg max_consecutive_auto_reply human_input_mode function_map code_execution_config "
            "default_auto_reply llm_config system_message description",
        ),
        (
            ConversableAgent.initiate_chat,
            "self recipient clear_history silent cache max_turns summary_method summary_args message",
        ),
        (
            autogen.GroupChat,
            "agents messages max_round admin_name func_call_filter speaker_selection_method "
            "max_retries_for_selecting_speaker allow_repeat_speaker allowed_or_disallowed_speaker_transitions "
            "speaker_transitions_type enable_clear_history send_introductions",
        ),
        (autogen.GroupChatManager, "groupchat name max_consecutive_auto_reply human_input_mode system_message silent"),
        (autogen.ChatResult, "chat_id chat_history summary cost human_input"),
    ],
)
def test_positional_order(function, order):
    assert [*inspect.signature(function).parameters][: len(order.split())] == order.split()


def test_defaults_and_descriptions():
    plain, assistant, user = ConversableAgent("c", "Be brief."), AssistantAgent("a"), UserProxyAgent("u")
    assert [agent.human_input_mode for agent in (plain, assistant, user)] == ["TERMINATE", "NEVER", "ALWAYS"]
    assert (plain.client, plain.llm_config, user.client) == (None, False, None)
    assert plain.max_consecutive_auto_reply() == 100
    assert plain.description == "Be brief."
    assert assistant.description == AssistantAgent.DEFAULT_DESCRIPTION
    assert AssistantAgent("a", "Write verse.").description == "Write verse."
    assert user.description == UserProxyAgent.DEFAULT_USER_PROXY_AGENT_DESCRIPTIONS["ALWAYS"]
    assert all(word in assistant.system_message for word in ("python", "sh", "TERMINATE"))
    assert isinstance(plain, autogen.Agent)
    assert len({plain, ConversableAgent("c", "Be brief.")}) == 2


@pytest.mark.parametrize("name", ["name", "system_message", "chat_messages", "function_map", "code_executor"])
def test_read_only(name):
    with pytest.raises(AttributeError):
        setattr(ConversableAgent("a"), name, "other")


@pytest.mark.parametrize(
    "settings",
    [
        {"llm_config": {}},
        {"llm_config": {"config_list": []}},
        {"llm_config": {"config_list": [], "temperature": 0}},
        {"llm_config": {"config_list": [{"model": ""}]}},
        {"llm_config": {"config_list": ["gpt-4"]}},
        {"llm_config": {"config_list": {"model": "gpt-4"}}},
        {"llm_config": {"config_list": 4}},
        {"llm_config": [{"model": "gpt-4"}]},
        {"llm_config": {"model": "m", "price": "cheap"}},
        {"human_input_mode": "SOMETIMES"},
        {"code_execution_config": True},
        {"code_execution_config": {"last_n_messages": -1}},
        {"code_execution_config": {"executor": "commandline-local", "work_dir": "x"}},
        {"function_map": {"two words": print}},
        {"is_termination_msg": "TERMINATE"},
        {"max_consecutive_auto_reply": "5"},
    ],
)
def test_bad_settings_are_refused_at_once(settings):
    with pytest.raises(ValueError):
        ConversableAgent("a", **settings)


def test_llm_config_is_copied():
    config = {"config_list": [{"model": "m"}]}
    agent = ConversableAgent("a", llm_config=config)
    config["config_list"][0]["model"] = "other"
    assert agent.llm_config == {"config_list": [{"model": "m"}]}
    with pytest.raises(TypeError, match="deepcopy"):
        ConversableAgent("a", llm_config={"model": "m", "user": threading.Lock()})


def test_system_message_and_llm_config_can_be_replaced(server, bot, call):
    agent = bot()
    agent.update_system_message("Speak French.")
    agent.llm_config = server.model("other", "Oui")
    assert call(agent.generate_reply, [{"role": "user", "content": "q"}]) == "Oui"
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Speak French."}


def test_a_deep_copy_chats_on_its_own(bot):
    user, original = proxy(), bot(then="TERMINATE")
    user.initiate_chat(original, message="one")
    twin = copy.deepcopy(original)
    assert said(user.initiate_chat(twin, message="two")) == ["two", "TERMINATE"]
    assert said(original.chat_messages[user]) == ["one", "TERMINATE"]


def test_reset_forgets_everything(bot):
    user, agent, cleared = proxy(), bot("TERMINATE"), []

    def count(recipient, messages, sender, config):
        config.append(1)
        cleared.append(len(config))
        return False, None

    agent.register_reply([autogen.Agent, None], count, config=[])
    user.initiate_chat(agent, message="q")
    agent.reset()
    assert (dict(agent.chat_messages), agent.get_total_usage(), agent.reply_at_receive[user]) == ({}, None, False)
    agent.generate_reply([{"content": "TERMINATE"}])
    assert cleared == [1, 1]
    agent.register_reply(user, count, config=["kept"], reset_config=cleared.append)
    agent.reset()
    assert cleared[-1] == ["kept"]


def test_a_subclass_may_set_ordinary_names_before_or_after_the_base_class(server, call):
    class Mine(AssistantAgent):
        def __init__(self, llm_config):
            self.tools, self.llm_config = ["mine"], llm_config
            super().__init__("a", llm_config=llm_config, max_consecutive_auto_reply=7)

    user, agent = proxy(), Mine(server.model("m", "TERMINATE"))
    assert said(call(user.initiate_chat, agent, message="q")) == ["q", "TERMINATE"]
    assert (agent.tools, agent._max_consecutive_auto_reply_dict[user]) == (["mine"], 7)
