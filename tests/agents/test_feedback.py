"""What the default assistant reads, when its chat ends, and which reply is the summary."""

import pytest
from support import proxy, said

from tertulia import AssistantAgent, Session, Team, UserProxyAgent
from tertulia.testing import Call

PROGRAM = "```python\nprint(30 * 31)\n```"


class Runner(UserProxyAgent):
    """Gives the listed results instead of running anything."""

    def __init__(self, *results, **settings):
        super().__init__("user", human_input_mode="NEVER", **settings)
        self.results = list(results)

    def execute_code_blocks(self, code_blocks):
        return self.results.pop(0)


@pytest.fixture
def assistant(server):
    return lambda *replies, **settings: AssistantAgent("bot", llm_config=server.model("m", *replies), **settings)


@pytest.mark.parametrize(
    "closing",
    [
        "TERMINATE",
        "**TERMINATE**",
        "The task is finished.",
        "Task completed. TERMINATE",
        "You're welcome! Let me know.",
        "If the task is still open, I will continue to assist you.",
        "I'll continue with the task. If you'd like to ask another question, feel free.",
    ],
)
def test_closing_words_do_not_replace_the_answer(assistant, call, closing):
    result = call(proxy(max_consecutive_auto_reply=1).initiate_chat, assistant("It is 930.", closing), message="q")
    assert (said(result)[-1], result.summary) == (closing, "It is 930.")


@pytest.mark.parametrize(
    "second",
    ["No, it is 931.", "The task is finished. The capital is Bern.", "Thanks to Ada.", "It is Bern, but let me know."],
)
def test_a_later_reply_with_substance_does(assistant, second):
    result = proxy().initiate_chat(assistant("It is 930.", second, "TERMINATE"), message="q")
    assert result.summary == second


def test_a_short_answer_is_not_taken_for_closing_words(assistant):
    assert proxy().initiate_chat(assistant("Done.", "TERMINATE"), message="q").summary == "Done."
    assert proxy().initiate_chat(assistant("Let me think.", "No.", "TERMINATE"), message="q").summary == "No."


def test_a_summary_never_reaches_into_an_earlier_chat(assistant):
    user, bot = proxy(), assistant("Old. TERMINATE", "TERMINATE")
    user.initiate_chat(bot, message="first")
    assert user.initiate_chat(bot, message="second", clear_history=False).summary == ""


@pytest.mark.parametrize(("served", "summary"), [(False, "930"), (True, "")])
def test_output_is_the_summary_when_no_words_follow_it(assistant, served, summary):
    with Session(served=served).use():
        assert Runner((0, "\n930\n")).initiate_chat(assistant(PROGRAM, "TERMINATE"), message="q").summary == summary


def test_a_reply_that_reports_the_output_ends_the_chat(server, assistant, call):
    result = call(Runner((0, "\n1930.0\n")).initiate_chat, assistant(PROGRAM, "It is 1,930."), message="q")
    assert (result.summary, result.stop_reason, len(server.requests)) == ("It is 1,930.", "terminated", 2)


@pytest.mark.parametrize(
    ("reply", "runner", "settings"),
    [
        ("There are 930 rows. Next I will average them.", {}, {}),
        ("That looks odd.", {}, {}),
        ("It is 930.", {"is_termination_msg": lambda message: message["content"] == "TERMINATE"}, {}),
        ("It is 930.", {"default_auto_reply": "More."}, {}),
        ("It is 930.", {}, {"system_message": "My own words."}),
    ],
)
def test_but_not_in_mid_task_nor_under_a_programs_own_rules(server, assistant, reply, runner, settings):
    Runner((0, "\n930\n"), **runner).initiate_chat(assistant(PROGRAM, reply, "TERMINATE", **settings), message="q")
    assert len(server.requests) == 3


def test_a_repeat_ends_the_chat_before_the_cap(server, assistant):
    result = Runner(max_consecutive_auto_reply=9).initiate_chat(assistant("Bern.", "Bern."), message="q")
    assert (result.summary, result.stop_reason, len(server.requests)) == ("Bern.", "stalled", 2)


def test_a_promise_to_go_on_does_not_end_the_chat(assistant):
    bot = assistant("Let me see.", "I will continue with the task.", "Bern. TERMINATE")
    assert Runner().initiate_chat(bot, message="q").summary.strip() == "Bern."


def test_a_question_that_needs_no_code_takes_one_call(server, assistant):
    assert Runner().initiate_chat(assistant("Bern.\nTERMINATE"), message="q").summary.strip() == "Bern."
    assert len(server.requests) == 1


@pytest.mark.parametrize("in_team", [False, True])
def test_code_with_no_fence_is_pointed_out(server, assistant, in_team):
    user, bot = Runner((0, "\n930\n")), assistant("# filename: a.py\nprint(30 * 31)", PROGRAM, "It is 930.")
    answer = Team(user, bot).ask("q").text if in_team else user.initiate_chat(bot, message="q").summary
    assert answer == "It is 930."
    assert "not in a code block" in server.requests[1]["messages"][-1]["content"]


def test_each_result_comes_with_advice_that_is_not_stored_and_never_changes(server, assistant, call):
    results = [(1, "\nNameError"), (1, "\nKeyError"), (0, "\n"), (0, "\n930"), (1, "\nTimeout")]
    result = call(Runner(*results).initiate_chat, assistant(*[PROGRAM] * 5, "TERMINATE"), message="q")
    advice = [request["messages"][-1]["content"].rpartition("\n")[2] for request in server.requests[1:]]
    for words, line in zip(
        ["this error", "this error", "printed nothing", "in words", "out of time"], advice, strict=True
    ):
        assert words in line
    assert said(result)[2] == "exitcode: 1 (execution failed)\nCode output: \nNameError"
    assert server.requests[-1]["messages"][:6] == server.requests[2]["messages"]


@pytest.mark.parametrize(("task", "is_repeated"), [("Add them.", True), ("Add them. " * 50, False)])
def test_a_failure_recalls_a_short_task(server, assistant, task, is_repeated):
    Runner((1, "\nNameError")).initiate_chat(assistant(PROGRAM, "TERMINATE"), message=task)
    assert ("Add them." in server.requests[1]["messages"][-1]["content"]) == is_repeated


def test_a_short_program_that_fails_twice_in_one_way_is_left_out_of_the_request(server, assistant, call, tmp_path):
    tries = [f"```python\nprint('started')\n{name} = missing\n```" for name in ("a", "b")]
    user = proxy(code_execution_config={"work_dir": str(tmp_path)})
    result = call(user.initiate_chat, assistant(*tries, PROGRAM, "It is 930."), message="q")
    assert 'File "<program>", line 2' in server.requests[1]["messages"][-1]["content"]
    _, task, note = said(server.requests[2]["messages"])
    assert (task, note.splitlines()[-2]) == ("q", "NameError: name 'missing' is not defined")
    assert "started" in note and "= missing" not in note
    assert server.requests[3]["messages"][:3] == server.requests[2]["messages"]
    assert (said(result)[1:4:2], result.summary) == (tries, "It is 930.")


def test_a_fresh_start_keeps_earlier_steps_and_is_not_the_same_request_twice(server, assistant):
    user = Runner((0, "\n930"), *[(1, "\nKeyError")] * 4)
    user.initiate_chat(assistant(*[PROGRAM] * 5, "TERMINATE"), message="q")
    assert [len(request["messages"]) for request in server.requests] == [2, 4, 6, 5, 7, 6]
    assert server.requests[-1]["messages"][:4] == server.requests[1]["messages"]


@pytest.mark.parametrize(
    ("program", "config"), [(PROGRAM + " Note." * 300, {}), (PROGRAM, {"keep_variables": True})], ids=["long", "kept"]
)
def test_a_long_program_stays_in_view_as_does_one_whose_variables_are_kept(server, assistant, program, config):
    user = Runner(*[(1, "\nKeyError")] * 2, code_execution_config=config)
    user.initiate_chat(assistant(program, program, "TERMINATE"), message="q")
    assert said(server.requests[2]["messages"])[2::2] == [program, program]
    assert "another approach" in server.requests[2]["messages"][-1]["content"]


def test_a_program_that_timed_out_is_not_run_again_unchanged(assistant, call):
    user = Runner((1, "\nTimeout"), (0, "\n1"))
    result = call(user.initiate_chat, assistant(*[PROGRAM] * 3, "```sh\necho 1\n```", "TERMINATE"), message="q")
    assert [text.split(":")[0] for text in said(result)[2::2]] == ["exitcode", "Not run", "Not run", "exitcode"]


def test_a_programs_own_prompt_is_sent_as_written_with_no_advice(server, assistant):
    result = Runner((0, "\n930")).initiate_chat(assistant(PROGRAM, "TERMINATE", system_message="Mine."), message="q")
    assert said(server.requests[1]["messages"]) == ["Mine.", *said(result)[:3]]


@pytest.mark.parametrize("runs_code", [False, True])
@pytest.mark.parametrize("has_tools", [False, True])
def test_the_default_prompt_offers_only_what_the_chat_has(server, assistant, runs_code, has_tools):
    bot = assistant("TERMINATE")
    if has_tools:
        bot.register_for_llm(name="f", description="Does f.")(lambda: "")
    (Runner() if runs_code else proxy()).initiate_chat(bot, message="q")
    prompt = server.requests[0]["messages"][0]["content"]
    assert ("```python" in prompt, "your tools" in prompt, "TERMINATE" in prompt) == (runs_code, has_tools, True)
    assert bot.system_message == AssistantAgent.DEFAULT_SYSTEM_MESSAGE


def test_a_call_that_is_repeated_still_runs_and_its_result_is_not_lost(server, assistant):
    user = proxy(function_map={"f": lambda: "930"}, max_consecutive_auto_reply=2)
    result = user.initiate_chat(assistant(*[Call("f")] * 3), message="q")
    assert [request["messages"][-1]["role"] for request in server.requests] == ["user", "tool", "user"]
    assert "same result twice" in server.prompt("m")
    assert (result.summary, result.stop_reason) == ("930", "max_auto_reply")


@pytest.mark.parametrize("mode", ["ALWAYS", "TERMINATE", "NEVER"])
def test_a_proxy_is_said_to_run_code_only_if_it_does(mode):
    assert "code" in UserProxyAgent("user", human_input_mode=mode).description
    assert "code" not in proxy(human_input_mode=mode).description


def test_the_prompt_to_a_person_begins_as_front_ends_expect(assistant, typed):
    typed.append("exit")
    proxy(human_input_mode="ALWAYS").initiate_chat(assistant("Hi."), message="q")
    assert typed.prompts[-1].startswith("Provide feedback to bot")
