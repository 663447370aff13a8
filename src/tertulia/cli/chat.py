"""`tertulia chat`: a team in the terminal."""

import json
import os
import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict, replace
from typing import Annotated, Any

import typer

from tertulia import Answer, Budget, Team, events
from tertulia.io import IOConsole, IOStream
from tertulia.models.defaults import model_config
from tertulia.teams.loading import build, load_factory

Model = Annotated[
    str | None, typer.Option(metavar="SPEC", help="openai:NAME, ollama:NAME, local... for agents that name no model.")
]
Usd = Annotated[float | None, typer.Option("--max-usd", min=0, help="Stop a turn that has cost this many dollars.")]
Tokens = Annotated[int | None, typer.Option("--max-tokens", min=0, help="Stop a turn that has used this many tokens.")]
Seconds = Annotated[float | None, typer.Option("--max-seconds", min=0, help="Stop a turn after this many seconds.")]


class _Nobody(IOConsole):
    def input(self, prompt: str = "", *, password: bool = False) -> str:
        return "exit"  # which also refuses a tool that needs approval


def use_model(spec: str | None) -> None:
    if spec:
        model_config(spec)  # refuse a bad one now
        os.environ["TERTULIA_MODEL"] = spec


def chat(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do, or the question to debate.")],
    team: Annotated[
        str | None, typer.Option(metavar="NAME", help="coder (the default), debate or file.py:function.")
    ] = None,
    docs: Annotated[
        list[str] | None, typer.Option(metavar="FOLDER", help="Answer from this folder, file or URL. Repeat for more.")
    ] = None,
    model: Model = None,
    max_rounds: Annotated[int | None, typer.Option(min=1, help="The most replies that a turn may take.")] = None,
    no_input: Annotated[bool, typer.Option("--no-input", help="Never ask anything; leave after the answer.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object. Implies --no-input.")] = False,
    usd: Usd = None,
    tokens: Tokens = None,
    seconds: Seconds = None,
) -> None:
    """Give a team a task, watch it work, and ask follow-up questions."""
    if not task.strip():
        raise typer.BadParameter("The task is empty.")
    if team and docs:
        raise typer.BadParameter("--docs brings its own team. Leave out --team, or give your team a DocumentIndex.")
    use_model(model)
    budget = None if (usd, tokens, seconds) == (None, None, None) else Budget(usd, tokens, seconds)
    asks = not (no_input or as_json)
    # With --json, whatever the team's own code prints must stay out of the result.
    with (
        redirect_stdout(sys.stderr if as_json else sys.stdout),
        nullcontext() if asks else IOStream.set_default(_Nobody()),
    ):
        built = _readers(docs) if docs else build(load_factory(team or "coder"))
        _limit(built, max_rounds, asks)
        answer = _ask(built, task, budget) if as_json else _converse(built, task, budget, follow_up=not no_input)
    if as_json:
        print(json.dumps(asdict(answer)))
    if answer.stop_reason == "cancelled":
        raise typer.Exit(130)


def _readers(docs: list[str]) -> Team:
    from tertulia.knowledge import RetrieveAssistantAgent, RetrieveUserProxyAgent

    config = {"docs_path": docs, "task": "qa", "n_results": 6}
    user = RetrieveUserProxyAgent("user", "NEVER", retrieve_config=config, code_execution_config=False)
    return Team(user, RetrieveAssistantAgent("assistant"))


def _limit(team: Team, max_rounds: int | None, asks: bool) -> None:
    if max_rounds and hasattr(team.lead, "groupchat"):
        team.lead.groupchat.max_round = max_rounds + 1  # the task counts as a round there
    elif max_rounds:
        team.user.update_max_consecutive_auto_reply(max_rounds - 1)
    if not asks:
        for agent in team.agents:
            agent.human_input_mode = "NEVER"


def _ask(team: Team, text: str, budget: Budget | None) -> Answer:
    try:
        return team.ask(text, budget=budget)
    except KeyboardInterrupt as interruption:
        so_far: Any = getattr(interruption, "answer", None)
        if not isinstance(so_far, Answer):
            raise
        so_far.stop_reason = "cancelled"
        return so_far


def _converse(team: Team, text: str, budget: Budget | None, follow_up: bool) -> Answer:
    from tertulia.cli.screen import Screen

    def hear(event: events.Event) -> None:
        """Pages of retrieved passages would bury the answer, so only their labels show."""
        user: Any = team.user
        is_prompt = hasattr(user, "citations") and getattr(event, "source", "") in ("opening", "program")
        if is_prompt and isinstance(event, events.MessageSent) and event.sender == user.name:
            summary = "\n".join([user.problem, *(f"  with [{label}]" for label in user.citations)])
            event = replace(event, message={"content": summary})
        screen.hear(event)

    screen = Screen()
    while True:
        with events.subscribe(hear, tokens=True):
            answer = _ask(team, text, budget)
        screen.conclude(answer)
        if not follow_up or answer.stop_reason in ("cancelled", "exit") or not (text := screen.follow_up()):
            return answer
