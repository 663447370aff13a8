"""`tertulia eval` and `tertulia report`: how many cases a team solves."""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tertulia import Budget
from tertulia.cli.chat import Model, use_model
from tertulia.io import printable
from tertulia.models.defaults import model_config
from tertulia.teams.loading import load_factory, load_function

if TYPE_CHECKING:
    from tertulia.testing import CaseResult, Report

_FAILURES_SHOWN = 10
Against = Annotated[Path | None, typer.Option(metavar="FILE", help="Compare, case by case, with these results.")]
Threshold = Annotated[
    float | None, typer.Option(min=0, max=1, metavar="SHARE", help="Exit with 1 below this share solved, such as 0.8.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")]


def eval_command(
    team: Annotated[str, typer.Argument(metavar="TEAM", help="file.py:function, or a built-in team's name.")],
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="A JSON Lines or CSV file, with task and expected.")],
    score: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="contains (default), exact, number, judge or file.py:function."),
    ] = None,
    judge_model: Annotated[str | None, typer.Option(metavar="SPEC", help="The model that judges.")] = None,
    criteria: Annotated[str, typer.Option(metavar="TEXT", help="What the judge asks of a right answer.")] = "",
    model: Model = None,
    concurrency: Annotated[int, typer.Option(min=1, help="How many cases run at once.")] = 4,
    limit: Annotated[int | None, typer.Option(min=1, help="Run only this many cases, from the top.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="For the results. By default, in evals/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run whose file --out names.")] = False,
    against: Against = None,
    threshold: Threshold = None,
    as_json: AsJson = False,
    usd: Annotated[float | None, typer.Option("--max-usd", min=0, help="Stop the run at this many dollars.")] = None,
    tokens: Annotated[int | None, typer.Option("--max-tokens", min=0, help="Stop the run at this many tokens.")] = None,
    seconds: Annotated[float | None, typer.Option("--max-seconds", min=0, help="Stop the run after this long.")] = None,
) -> None:
    """Run a team on each case of a file, and report how many it solves."""
    from tertulia.testing import evaluate, load_report

    if resume and out is None:
        raise typer.BadParameter("--resume needs the file of the run. Name it with --out.")
    use_model(model)
    out = out or Path("evals", f"{cases.stem}-{time.strftime('%Y%m%d-%H%M%S')}.jsonl")
    baseline = load_report(against) if against else None
    budget = None if (usd, tokens, seconds) == (None, None, None) else Budget(usd, tokens, seconds)
    how_to_resume = f"To go on, run the same command with: --out {quote(str(out))} --resume"
    try:
        with redirect_stdout(sys.stderr):  # whatever the team's own code prints stays out of the report
            report = evaluate(
                load_factory(team), cases, _scorer(score, judge_model, criteria), concurrency=concurrency,
                budget=budget, limit=limit, out=out, resume=resume, progress=_show_progress,
            )  # fmt: skip
    except KeyboardInterrupt:
        print(f"\nInterrupted. {how_to_resume}", file=sys.stderr)
        raise typer.Exit(130) from None
    if report.unfinished:
        print(f"The budget is spent. {how_to_resume}", file=sys.stderr)
    _conclude(report, baseline, threshold, as_json)


def report_command(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A file that `tertulia eval` wrote.")],
    case: Annotated[str | None, typer.Option(metavar="ID", help="Show this case's transcript.")] = None,
    against: Against = None,
    threshold: Threshold = None,
    as_json: AsJson = False,
) -> None:
    """Show an evaluation's figures again, one case's transcript, or how two runs differ."""
    from tertulia.testing import load_report

    report = load_report(results)
    if case is None:
        _conclude(report, load_report(against) if against else None, threshold, as_json)
    else:
        print(json.dumps(vars(report[case])) if as_json else printable(str(report[case])))


def _scorer(score: str | None, judge_model: str | None, criteria: str) -> Any:
    from tertulia.testing import ModelJudge

    if judge_model or criteria:
        if (score or "judge").lower() != "judge":
            raise typer.BadParameter("--judge-model and --criteria go with --score judge.")
        return ModelJudge(model_config(judge_model), criteria)
    return load_function(score) if score and ".py:" in score else score or "contains"


def _show_progress(result: "CaseResult", report: "Report") -> None:
    outcome = "solved" if result.solved else _one_line(result.error or "not solved", 200)
    line = f"[{len(report.results)}/{report.total}] case {result.id}: {outcome} ({result.seconds:.1f} s)"
    print(printable(line), file=sys.stderr, flush=True)


def _conclude(report: "Report", baseline: "Report | None", threshold: float | None, as_json: bool) -> None:
    """Print the report, and exit with the status that it earns."""
    if as_json:
        figures = report.figures()
        print(json.dumps(figures | {"against": report.compare(baseline).figures()} if baseline else figures))
    else:
        print(printable(f"{report}\n\n{_failures(report)}"))
        if baseline:
            print(printable(f"\n{report.compare(baseline)}"))
    if threshold is not None and report.share < threshold:
        sys.exit(f"{report.share:.1%} solved is below the threshold of {threshold:.1%}.")
    if threshold is None and (report.errors or report.unfinished):
        raise typer.Exit(1)


def _failures(report: "Report") -> str:
    failures, path = report.failures, quote(str(report.path))
    if not failures:
        return f"The results are in {path}."
    lines = ["Not solved:"]
    for result in failures[:_FAILURES_SHOWN]:
        given = f"expected {_one_line(str(result.expected), 30)!r}, got {_one_line(result.answer, 60)!r}"
        lines.append(f"  {result.id}: {_one_line(result.error, 100) if result.error else given}")
    if len(failures) > _FAILURES_SHOWN:
        lines.append(f"  and {len(failures) - _FAILURES_SHOWN} more, which --json lists")
    return "\n".join([*lines, f"To read a transcript: tertulia report {path} --case {quote(failures[0].id)}"])


def _one_line(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 3]}..."
