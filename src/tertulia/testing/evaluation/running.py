"""Running each case in a conversation of its own."""

import inspect
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tertulia import _bridge, events
from tertulia.agents.budget import Budget, BudgetSpent, Meter
from tertulia.agents.result import ChatResult
from tertulia.errors import ConfigError
from tertulia.io import IOConsole, IOStream
from tertulia.messages import spelled_out
from tertulia.sandbox.folders import forced_work_dir
from tertulia.secrets import scrub
from tertulia.session import Session
from tertulia.teams import Answer, Team
from tertulia.teams.attachments import work_dir_of
from tertulia.teams.loading import build
from tertulia.testing.evaluation import results_file
from tertulia.testing.evaluation.cases import Case, Cases, load_cases
from tertulia.testing.evaluation.report import CaseResult, Report
from tertulia.testing.evaluation.scorers import Scorer, scorer_for
from tertulia.tuning.workers import check_concurrency, run_each
from tertulia.usage import Usage

Score = str | Scorer | Callable[..., Any]
Progress = Callable[[CaseResult, Report], object]


def evaluate(
    team: Callable[..., Any],
    cases: Cases,
    score: Score = "contains",
    *,
    concurrency: int = 4,
    budget: Budget | None = None,
    limit: int | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Give each case to a new team, and score the answers.

    Args:
        team: A function that builds a `Team`. Or a function with a parameter `task`, which holds a chat of its own
            and returns its `ChatResult`, its `Answer` or text; a parameter `case` gets all the case's fields.
        cases: Dicts with a `task` and an `expected`, or the path of a JSON Lines or CSV file of them.
        score: "contains", "exact", "number", "judge", a `ModelJudge`, or a function of `(answer, expected)` that
            returns True or False. That function may take `case` too.
        concurrency: How many cases run at once.
        budget: What the whole run may spend, with its scoring. Cases that it cuts short are left unfinished.
        limit: Run only this many cases, from the top.
        out: A file to which each result is written as it comes.
        resume: Keep the results that `out` already has, and run the cases that are missing, changed or raised.
        progress: Called with each new result and the report so far.
    """
    evaluation = _Evaluation(team, cases, score, limit, out, progress)
    return _bridge.run(evaluation.run(concurrency, budget, resume))


async def a_evaluate(
    team: Callable[..., Any],
    cases: Cases,
    score: Score = "contains",
    *,
    concurrency: int = 4,
    budget: Budget | None = None,
    limit: int | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: Progress | None = None,
) -> Report:
    """The async form of `evaluate`, with the same arguments."""
    evaluation = _Evaluation(team, cases, score, limit, out, progress)
    return await _bridge.a_run(evaluation.run(concurrency, budget, resume))


class _Evaluation:
    def __init__(
        self,
        team: Callable[..., Any],
        cases: Cases,
        score: Score,
        limit: int | None,
        out: str | os.PathLike[str] | None,
        progress: Progress | None,
    ) -> None:
        if not callable(team):
            raise ConfigError("Each case needs new agents, so pass the function that builds the team, not the team.")
        if limit is not None and limit < 1:
            raise ConfigError(f"limit must be 1 or more, not {limit}.")
        self._team, self._progress = team, progress
        self._parameters = inspect.signature(team).parameters
        self._cases, self._scorer = load_cases(cases)[:limit], scorer_for(score)
        for case in self._cases:
            self._scorer.check(case)
        name = getattr(team, "__name__", type(team).__name__)
        self._report = Report(name, self._scorer.name, len(self._cases), [], Path(out).expanduser() if out else None)

    async def run(self, concurrency: int, budget: Budget | None, resume: bool) -> Report:
        check_concurrency(concurrency)
        report = self._report
        if resume and report.path is None:
            raise ConfigError("To resume a run, name its file with out=.")
        if report.path:
            report.results = results_file.begin(report, self._cases, resume)
        finished = {result.id for result in report.results}
        with (
            suppress(BudgetSpent),
            Meter(budget).running() if budget else nullcontext(),
            events.muted_if(True),
            IOStream.set_default(_NoPerson()),
        ):
            await run_each([case for case in self._cases if case.id not in finished], self._run_case, concurrency)
        order = {case.id: index for index, case in enumerate(self._cases)}
        report.results.sort(key=lambda result: order[result.id])
        return report

    async def _run_case(self, case: Case) -> None:
        result = CaseResult(case.id, case.task, case.expected, case.fingerprint)
        try:
            with _TeamObserver(result) as observer, events.subscribe(observer.hear), Session().use():
                returned = await self._ask(case)
            _take_answer(result, returned)
            await self._score(result, case)
        except ConfigError:
            raise  # it would be the same for every case
        except Exception as error:
            result.stop_reason, result.error = "error", scrub(f"{type(error).__name__}: {error}")
        self._report.results.append(result)
        if self._report.path:
            results_file.append(self._report.path, result)
        if self._progress:
            await _bridge.inline(self._progress, result, self._report)

    async def _ask(self, case: Case) -> Any:
        if "task" in self._parameters:
            extra = {"case": case.fields} if "case" in self._parameters else {}
            return await _bridge.call(self._team, task=case.task, **extra)
        team = await _bridge.call(build, self._team)
        for agent in team.agents:
            agent.human_input_mode = "NEVER"
        with _own_work_folder(team):
            ask = team.a_ask if _bridge.is_async() else team.ask
            return await _bridge.call(ask, case.task, files=case.files)

    async def _score(self, result: CaseResult, case: Case) -> None:
        def count(event: events.Event) -> None:
            if isinstance(event, events.ModelCalled):
                result.scoring_tokens += _tokens(event.usage)

        with events.subscribe(count):
            result.solved = await self._scorer.solves(result.answer, case)


class _TeamObserver:
    """Fills in a result with what the team said and used, even if it then raises."""

    def __init__(self, result: CaseResult) -> None:
        self._result = result
        self._usages: list[Usage] = []

    def __enter__(self) -> "_TeamObserver":
        self._started = time.monotonic()
        return self

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.ModelCalled):
            self._usages.append(event.usage)
        elif isinstance(event, events.MessageSent):
            self._result.transcript.append({"name": event.sender, "content": spelled_out(event.message)})
        elif isinstance(event, events.ChatEnded):  # the outermost chat ends last
            self._result.stop_reason = event.stop_reason

    def __exit__(self, *_: object) -> None:
        result, costs = self._result, [usage.cost for usage in self._usages]
        result.seconds = round(time.monotonic() - self._started, 3)
        result.calls, result.tokens = len(self._usages), sum(map(_tokens, self._usages))
        result.cost = None if None in costs else sum(cost or 0.0 for cost in costs)


class _NoPerson(IOConsole):
    def input(self, prompt: str = "", *, password: bool = False) -> str:
        return "exit"  # which also refuses a tool that needs approval


@contextmanager
def _own_work_folder(team: Team) -> Iterator[None]:
    """Keep one case's files from the next. A `work_dir` that the team names may hold its data, so it stays."""
    if work_dir_of(team.agents) is not None:
        yield
        return
    with TemporaryDirectory(prefix="tertulia-case-", ignore_cleanup_errors=True) as folder, forced_work_dir(folder):
        yield


def _take_answer(result: CaseResult, returned: Any) -> None:
    if isinstance(returned, Answer):
        result.answer, result.stop_reason = returned.text, returned.stop_reason
    elif isinstance(returned, ChatResult):
        result.answer = "" if returned.summary is None else str(returned.summary)
        result.stop_reason = returned.stop_reason
    elif isinstance(returned, str | int | float):
        result.answer = str(returned)
    else:
        kind = type(returned).__name__
        raise ConfigError(f"A function that takes `task` must return a ChatResult, an Answer or text, not {kind}.")


def _tokens(usage: Usage) -> int:
    return usage.prompt_tokens + usage.completion_tokens
