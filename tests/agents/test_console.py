import re
import threading

import pytest
from autogen.io import IOStream
from support import proxy

import autogen
from tertulia.testing import Call

RULE = "-" * 80


class Recorder:
    def __init__(self, *answers):
        self.text, self.answers = "", list(answers)

    def print(self, *objects, sep=" ", end="\n", flush=False):
        self.text += sep.join(map(str, objects)) + end

    def input(self, prompt="", *, password=False):
        return self.answers.pop(0)


def test_the_transcript_of_a_tool_call(bot, call, typed, capsys):
    typed.extend(["", "exit"])
    user = proxy(human_input_mode="ALWAYS", function_map={"add": lambda a: a + 1})
    call(user.initiate_chat, bot(Call("add", a=1), "Two."), message="q")
    assert capsys.readouterr().out.split(f"\n\n{RULE}\n") == [
        "user (to bot):\n\nq",
        f'bot (to user):\n\n***** Suggested tool call (call_1_0): add *****\nArguments: \n{{"a": 1}}\n{"*" * 47}',
        "\n>>>>>>>> NO HUMAN INPUT RECEIVED.\n\n>>>>>>>> USING AUTO REPLY...\n\n>>>>>>>> EXECUTING FUNCTION add...\n"
        f"user (to bot):\n\n***** Response from calling tool (call_1_0) *****\n2\n{'*' * 49}",
        "bot (to user):\n\nTwo.",
        "",
    ]


def test_old_style_calls_have_their_own_headings(bot, capsys):
    agent = bot(Call("f"), "TERMINATE", llm={"functions": [{"name": "f"}]})
    proxy(function_map={"f": str}).initiate_chat(agent, message="q")
    headings = re.findall(r"\*{5} (.+) \*{5}", capsys.readouterr().out)
    assert headings == ["Suggested function call: f", "Response from calling function (f)"]


def test_a_group_prints_each_message_once_and_each_speaker(bot, call, capsys):
    members = [proxy(), bot("one", name="a"), bot("two", name="b")]
    group = autogen.GroupChat(members, [], max_round=3, speaker_selection_method="round_robin")
    call(members[0].initiate_chat, autogen.GroupChatManager(group), message="q")
    assert capsys.readouterr().out.split(f"\n\n{RULE}\n") == [
        "user (to chat_manager):\n\nq",
        "\nNext speaker: a\n\na (to chat_manager):\n\none",
        "\nNext speaker: b\n\nb (to chat_manager):\n\ntwo",
        "",
    ]


def test_silent_silences_members_nested_chats_tokens_and_status_lines(bot, call, capsys):
    user, front = proxy(function_map={"f": str}), bot(name="front")
    front.register_nested_chats([{"recipient": bot("x", name="inner"), "max_turns": 1}], autogen.GroupChatManager)
    members = [user, front, bot(Call("f"), llm={"stream": True})]
    group = autogen.GroupChat(members, [], max_round=4, speaker_selection_method="round_robin")
    assert len(call(user.initiate_chat, autogen.GroupChatManager(group), message="q", silent=True).chat_history) == 4
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("own", "per_call", "shown"), [(True, False, ["user"]), (False, True, ["bot"])])
def test_a_senders_own_silent_beats_the_flag(bot, call, capsys, own, per_call, shown):
    call(proxy().initiate_chat, bot("TERMINATE", silent=own), message="q", silent=per_call)
    assert re.findall(r"(\w+) \(to", capsys.readouterr().out) == shown


def test_streamed_text_ends_its_line(bot, call, capsys):
    agent = bot(then="one two", llm={"stream": True})
    call(proxy().initiate_chat, agent, message="q", max_turns=1)
    assert f"{RULE}\none two\nbot (to user):" in capsys.readouterr().out
    call(agent.client.create, messages=[{"content": "q"}])
    assert capsys.readouterr().out == "one two\n"


def test_a_models_text_cannot_drive_the_terminal(bot, capsys):
    result = proxy().initiate_chat(bot("\x1b[2J\rgone\u202e"), message="q", max_turns=1)
    assert not set(capsys.readouterr().out) & set("\x1b\r\u202e")
    assert result.summary == "\x1b[2J\rgone\u202e"


def test_a_stream_of_ones_own_is_local_to_its_thread(bot, call, capsys):
    stream, elsewhere = Recorder("typed", "exit"), []
    with IOStream.set_default(stream):
        thread = threading.Thread(target=lambda: elsewhere.append(IOStream.get_default()))
        thread.start()
        thread.join()
        call(proxy(human_input_mode="ALWAYS").initiate_chat, bot("one", "two"), message="q")
    assert "user (to bot):\n\ntyped" in stream.text
    assert elsewhere == [IOStream.get_default()] == [IOStream.get_global_default()]
    assert capsys.readouterr().out == ""


def test_private_methods_that_user_interfaces_wrap(server, call, capsys):
    seen = []

    class Tracked(autogen.AssistantAgent):
        def _process_received_message(self, message, sender, silent):
            seen.append(("processed", message))
            return super()._process_received_message(message, sender, silent)

    user, agent = proxy(), Tracked("bot", llm_config=server.model("bot", "TERMINATE"))
    user._print_received_message = lambda message, sender: seen.append((sender.name, message))
    call(user.initiate_chat, agent, message="q")
    assert seen == [("processed", "q"), ("bot", "TERMINATE")]
    assert "bot (to user)" not in capsys.readouterr().out
    assert agent._oai_messages is agent.chat_messages


def test_a_stream_that_is_an_empty_list_is_still_used(bot, capsys):
    class Lines(list):
        def print(self, *objects, **options):
            self.extend(objects)

    with IOStream.set_default(Lines()) as lines:
        proxy().initiate_chat(bot("one"), message="q", max_turns=1)
    assert (len(lines), capsys.readouterr().out) == (2, "")
