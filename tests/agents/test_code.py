"""Which blocks an agent runs. How they are confined is tested with the sandbox."""

import copy
import json

import pytest
from autogen.coding import CodeResult, MarkdownCodeExtractor
from support import Raw, proxy, said

import autogen
from tertulia.testing import Call


def block(code, language="python"):
    return f"```{language}\n{code}\n```"


@pytest.fixture(params=["dict", "executor"])
def runner(request):
    """Builds proxies that note each block in `runner.ran`, in place of running it."""

    class Noting(autogen.UserProxyAgent):
        def run_code(self, code, **kwargs):
            build.ran.append(code)
            return int(code == "fail"), "out", None

    class Executor:
        code_extractor = MarkdownCodeExtractor()

        def execute_code_blocks(self, code_blocks):
            build.ran += [one.code for one in code_blocks]
            return CodeResult(exit_code=0, output="\nout")

        def restart(self):
            pass

    def build(name="user", **config):
        config |= {"executor": Executor()} if request.param == "executor" else {}
        return Noting(name, human_input_mode="NEVER", code_execution_config=config)

    build.ran = []
    return build


def test_code_beside_terminate_runs_and_its_result_goes_back(bot, call, runner):
    agent = bot(f"{block('{}', 'json')}\n{block('one()', 'python3')}\nTERMINATE", "TERMINATE")
    result = call(runner().initiate_chat, agent, message="q")
    assert said(result)[2:] == ["exitcode: 0 (execution succeeded)\nCode output: \nout", "TERMINATE"]
    assert runner.ran == ["one()"]


@pytest.mark.parametrize("runner", ["dict"], indirect=True)
def test_blocks_run_until_one_fails(bot, call, runner):
    agent = bot("\n".join(map(block, ["one()", "fail", "never()"])), "TERMINATE")
    assert said(call(runner().initiate_chat, agent, message="q"))[2].startswith("exitcode: 1 (execution failed)")
    assert runner.ran == ["one()", "fail"]


@pytest.mark.parametrize(("last_n", "ran"), [(0, []), (1, ["new()"] * 2), (5, ["new()"] * 2), ("auto", ["new()"] * 2)])
@pytest.mark.parametrize("hook", [None, copy.deepcopy, lambda messages: [dict(message) for message in messages]])
def test_each_message_runs_once_and_never_the_runners_own(bot, runner, last_n, ran, hook):
    user = runner(last_n_messages=last_n)
    if hook:
        user.register_hook("process_all_messages_before_reply", hook)
    agent = bot("Fine.", block("new()"), "Good.", block("new()"), "TERMINATE")
    user.initiate_chat(agent, message=f"Review {block('pasted()')}")
    assert runner.ran == ran


def test_code_that_a_tool_fetched_is_data(bot, call, runner):
    user, agent = runner(last_n_messages=5), bot(block("never()"), "TERMINATE", name="bot")
    agent.register_function({"fetch": lambda: block("fetched()")})
    call(user.initiate_chat, agent, message={"function_call": Call("fetch").function}, max_turns=2)
    assert runner.ran == []


def test_in_a_group_a_message_runs_once_whoever_could_run_it(bot, call, runner):
    members = [proxy(), bot(block("one()")), runner("first"), runner("second")]
    group = autogen.GroupChat(members, [], max_round=4, speaker_selection_method="round_robin")
    call(members[0].initiate_chat, autogen.GroupChatManager(group), message="q")
    assert runner.ran == ["one()"]


def test_a_default_proxy_really_runs_code(bot, call):
    user = autogen.UserProxyAgent("user", human_input_mode="NEVER")
    result = call(user.initiate_chat, bot(block("print(6 * 7)"), "TERMINATE"), message="q")
    assert said(result)[2] == "exitcode: 0 (execution succeeded)\nCode output: \n42\n"


@pytest.mark.parametrize("first", ["", block("one()")])
def test_nothing_runs_from_a_reply_that_was_cut_off_inside_a_block(bot, call, runner, first):
    def cut_off(text):
        choice = {"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": text}}
        return Raw(json.dumps({"id": "1", "object": "chat.completion", "model": "bot", "choices": [choice]}))

    agent = bot(cut_off(f"{first}\n```python\ntwo("), cut_off(f"{block('three()')}\nThis pri"), "TERMINATE")
    assert "token limit" in said(call(runner().initiate_chat, agent, message="q"))[2]
    assert runner.ran == ["three()"]


def test_a_program_that_timed_out_is_not_run_again_unchanged(bot, call):
    slow = block("sleep 60", "sh")
    user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"timeout": 0.1})
    first, second = said(call(user.initiate_chat, bot(slow, slow, "TERMINATE"), message="q"))[2:5:2]
    assert first.endswith("Timeout") and second.startswith("Not run")
