"""`evaluate`, on scripted replies."""

import asyncio
import json
import threading
from pathlib import Path

import pytest
from support import Refuse, proxy

from tertulia import AssistantAgent, Budget, Session, Team, UserProxyAgent
from tertulia.errors import ConfigError
from tertulia.testing import ModelJudge, a_evaluate, evaluate, load_report

CASES = [{"task": f"Double {n}.", "expected": 2 * n} for n in (11, 12, 13, 14)]


def doubles(request):
    """Right but for 13."""
    n = int(request["messages"][-1]["content"].split()[1].rstrip("."))
    return f"It is {0 if n == 13 else 2 * n}."


@pytest.fixture
def team(server):
    config = server.model("m", then=doubles, price=[1, 2], max_retries=0)

    def pair():
        return Team(proxy(), AssistantAgent("bot", llm_config=config))

    return pair


@pytest.fixture(params=["sync", "async"])
def run(request):
    return evaluate if request.param == "sync" else lambda *args, **kwargs: asyncio.run(a_evaluate(*args, **kwargs))


@pytest.mark.parametrize("concurrency", [1, 3])
def test_the_report(server, team, run, concurrency, capsys):
    report = run(team, CASES, "number", concurrency=concurrency)
    assert (report.solved, report.total, report.share, report.calls, report.tokens) == (3, 4, 0.75, 4, 440)
    assert (report.cost, report.stop_reasons) == (pytest.approx(0.48), {"terminated": 4})
    assert report.interval == pytest.approx((0.3006, 0.9544), abs=1e-4)
    assert [result.id for result in report.results] == ["1", "2", "3", "4"]
    assert report.failures == [report[3]]
    assert [message["content"] for message in report[3].transcript] == ["Double 13.", "It is 0."]
    assert "3 of 4: 75% (95% interval 30% to 95%)" in str(report)
    assert all(len(request["messages"]) == 2 for request in server.requests)  # no case saw another
    assert (capsys.readouterr().out, list(Path().iterdir())) == ("", [])


def test_a_function_may_hold_its_own_chat(server, run, capsys):
    config = server.model("m", then=doubles)

    def solve(task, case):
        assert case["task"] == task
        return proxy().initiate_chat(AssistantAgent("bot", llm_config=config), message=task, max_turns=1)

    report = run(solve, CASES)
    assert (report.solved, report.calls, report.cost, report.stop_reasons) == (3, 4, None, {"max_turns": 4})
    assert capsys.readouterr().out == ""


def test_cases_run_at_once_each_with_its_own_session(run):
    all_there = threading.Barrier(4, timeout=60)

    def solve(task):
        Session.current().state[task] = True
        all_there.wait()
        return len(Session.current().state)

    assert [result.answer for result in run(solve, CASES).results] == ["1"] * 4


def test_each_case_has_a_work_folder_of_its_own_with_its_files(server, run, tmp_path):
    def reply(request):
        last = request["messages"][-1]["content"]
        return last if last.startswith("exitcode") else "```sh\ncat *.txt; echo stale > left.txt\n```"

    def coder():
        return Team(UserProxyAgent("user"), AssistantAgent("bot", llm_config=server.model("m", then=reply)))

    for name in ("alpha", "beta"):
        (tmp_path / f"{name}.txt").write_text(f"{name}-text")
    (tmp_path / "cases.csv").write_text("task,expected,files\nRead,alpha-text,alpha.txt\nRead,beta-text,beta.txt\n")
    report = run(coder, tmp_path / "cases.csv", concurrency=1)
    assert report.solved == 2
    assert "stale" not in report[2].answer and "alpha" not in report[2].answer


def test_one_budget_covers_the_run_and_the_rest_can_be_resumed(server, team, run):
    first = run(team, CASES, budget=Budget(tokens=200), concurrency=1, out="run.jsonl")
    assert (len(first.results), first.unfinished, first.share, len(server.requests)) == (2, 2, 0.5, 2)
    assert "Unfinished 2" in str(first)
    second = run(team, CASES, out="run.jsonl", resume=True)
    assert (second.solved, second.unfinished, len(server.requests)) == (3, 0, 4)
    assert load_report("run.jsonl") == second


def test_an_interruption_loses_no_finished_case_even_in_mid_line(server, team):
    def interrupt(result, report):
        if len(report.results) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(team, CASES, concurrency=1, out="run.jsonl", progress=interrupt)
    with Path("run.jsonl").open("a") as file:
        file.write('{"id": "3", "ta')
    assert load_report("run.jsonl").unfinished == 2
    assert (evaluate(team, CASES, out="run.jsonl", resume=True).solved, len(server.requests)) == (3, 4)


def test_an_error_fails_one_case_and_resuming_runs_it_and_changed_cases_again(server, team, run):
    server.model("m", Refuse(500, "down, sk-canary-0123456789"))
    report = run(team, CASES, concurrency=1, out="run.jsonl")
    assert (report.errors, report.solved, report[1].stop_reason) == (1, 2, "error")
    assert "down" in report[1].error and "sk-canary" not in Path("run.jsonl").read_text()
    changed = [*CASES[:2], {"task": "Double 20.", "expected": 40}, CASES[3]]
    assert (run(team, changed, out="run.jsonl", resume=True).solved, len(server.requests)) == (4, 6)


def test_no_file_is_overwritten_or_mixed_with_another_run(team):
    evaluate(team, CASES, out="run.jsonl")
    Path("cases.jsonl").write_text(json.dumps(CASES[0]) + "\n")
    before = {path: path.read_text() for path in Path().iterdir()}
    for out, settings, problem in [
        ("run.jsonl", {}, "already exists"),
        ("run.jsonl", {"resume": True, "score": "exact"}, "scored by contains"),
        ("cases.jsonl", {"resume": True}, "does not hold the results"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            evaluate(team, CASES, out=out, **settings)
    assert {path: path.read_text() for path in Path().iterdir()} == before


def test_mistakes_are_refused_before_anything_is_spent(server, team):
    for arguments, problem in [
        ((team(), CASES), "function that builds"),
        ((team, []), "no cases"),
        ((team, CASES, "fuzzy"), "no scorer"),
        ((team, [*CASES, {"task": "q"}]), "Case 5 has no expected"),
        ((team, [{"task": "q", "expected": "many"}], "number"), "holds no number"),
        ((team, [{"task": "q", "expected": "3,5"}], "number"), "more than one number"),
        ((team, [{"task": "q", "id": 1}] * 2), "Several cases"),
        ((lambda task: None, CASES), "must return"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            evaluate(*arguments)
    assert not server.requests


def test_two_runs_are_compared_by_the_content_of_their_cases():
    cases = [{"task": str(n), "expected": "yes"} for n in range(12)]
    before = evaluate(lambda task: "yes" if int(task) < 2 else "no", cases)
    after = evaluate(lambda task: "no" if task == "0" else "yes", cases[:11][::-1])
    comparison = after.compare(before)
    assert ([result.task for result in comparison.lost], len(comparison.gained)) == (["0"], 9)
    assert comparison.p_value == pytest.approx(22 / 1024)
    assert "on 11 shared cases: 2 -> 10 solved" in str(comparison)
    assert before.compare(before).p_value == 1


@pytest.mark.parametrize(
    ("score", "expected", "answer", "solved"),
    [
        ("exact", "Paris", " paris. ", True),
        ("exact", "Paris", "It is Paris", False),
        ("exact", ["grey", "gray"], "Gray", True),
        ("number", 1200, "3 boxes cost $1,200.00.", True),
        ("number", "48/2 = 24\n#### 72", "72", True),
        ("number", 3, "3 boxes cost 12", False),
        ("number", -5, "It is −5", True),
        ("number", -5, "10-5", False),
        ("number", 0.3, "0.30000000000000004", True),
        ("number", 0.5, "about .5", True),
        ("number", 10**20, str(10**20 + 1), False),
        ("number", 0, "nothing", False),
        ("contains", 42, "420, 4.2, 42.5, -42 and B42", False),
        ("contains", "9728", "There are 9,728 days in 26 years.", True),
        ("contains", "2024-03-09", "On 2024-03-09.", True),
        ("contains", "007", "agent 7", False),
        ("contains", "cat", "concatenate", False),
        ("contains", ["Lisbon", 12], "12 are in LISBON", True),
        ("contains", ["Lisbon", 12], "Lisbon", False),
        ("contains", "北京", "首都是北京。", True),
        ("contains", "12", "一共12个", True),
        (lambda answer, expected, case: len(answer) == expected == len(case["task"]), 1, "x", True),
    ],
)
def test_scorers(score, expected, answer, solved):
    assert evaluate(lambda task: answer, [{"task": "q", "expected": expected}], score).solved == solved


def test_a_judge_is_labelled_and_counted_apart(server, team, run):
    judge = ModelJudge(server.model("referee", "Right.\n**PASS**", "It does not pass.\nFAIL", "Hmm."), "Is polite.")
    report = run(team, CASES[:3], judge, concurrency=1)
    assert ([result.solved for result in report.results], report.errors) == ([True, False, False], 1)
    assert (report.tokens, report[1].scoring_tokens) == (330, 110)
    assert "a model as judge (referee)" in str(report)
    assert all(part in server.prompt("referee", 0) for part in ("Double 11.", "It is 22.", "Is polite."))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'task,expected\n"Tea, or not?",yes\n'),
        ("a.CSV", "\ufeffMy cases;\r\n\r\n Question ;ANSWER;\r\n;;\r\nTea, or not?;yes;\r\n"),
        ("a.tsv", "input\ttarget\nTea, or not?\tyes"),
        ("a.jsonl", '\ufeff{"Task": "Tea, or not?", "expected": "yes"}\r\n\r\n'),
        ("a.json", '[\n{"prompt": "Tea, or not?", "answer": "yes"}\n]'),
    ],
)
def test_files_as_people_save_them(name, text):
    Path(name).write_bytes(text.encode())
    (result,) = evaluate(lambda task: "yes", name).results
    assert (result.task, result.solved) == ("Tea, or not?", True)


@pytest.mark.parametrize(
    ("name", "data", "problem"),
    [
        ("a.csv", b"task,expected\nTea, or not?,yes\n", "Line 2 .* more cells"),
        ("a.csv", b'task,expected\n"Tea,yes\nCoffee,no\n', "quotes"),
        ("a.csv", b"Tea,yes\n", "no column called task"),
        ("a.csv", "task,expected\nCafé,yes".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", b'{"task": "q", "expected": 1}\n{"task"\n', "Line 2 .* not JSON"),
        ("a.jsonl", b'{"text": "q"}', "has no task"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(name, data, problem):
    Path(name).write_bytes(data)
    with pytest.raises(ConfigError, match=problem):
        evaluate(lambda task: "yes", name)
