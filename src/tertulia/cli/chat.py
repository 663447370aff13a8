"""`tertulia chat`: a team in the terminal."""

import json
import os
import re
import sys
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tertulia import Answer, Budget, Team, events
from tertulia.errors import ConfigError
from tertulia.io import IOConsole, IOStream
from tertulia.messages import Json
from tertulia.models.defaults import model_config
from tertulia.teams.loading import build, load_factory

if TYPE_CHECKING:
    from tertulia.runtime.terminal import Terminal

_STORE = Path(".tertulia/chats.db")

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
    words: Annotated[
        list[str] | None, typer.Argument(metavar="TASK", help="What to do, or the question to debate.")
    ] = None,
    team: Annotated[
        str | None, typer.Option(metavar="NAME", help="coder (the default), debate or file.py:function.")
    ] = None,
    docs: Annotated[
        list[str] | None, typer.Option(metavar="FOLDER", help="Answer from this folder, file or URL. Repeat for more.")
    ] = None,
    files: Annotated[
        list[str] | None, typer.Option("--file", metavar="PATH", help="Attach a copy of this file. Repeat for more.")
    ] = None,
    work_dir: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Run code in this folder, and let it change the files there.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with this folder's last conversation, or with: --resume ID [TASK].")
    ] = False,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help=f"Where conversations are kept: {_STORE}, a URL, or none.")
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
    from tertulia.runtime import terminal
    from tertulia.sandbox.folders import forced_work_dir

    wanted, task = _id_and_task(words or [], resume, asks := not (no_input or as_json))
    if team and docs:
        raise typer.BadParameter("--docs brings its own team. Leave out --team, or give your team a DocumentIndex.")
    use_model(model)
    url = _store_url(store, resume)
    id, stored = terminal.find(url, wanted) if resume else (None, {})
    options: Json = {"team": None, "docs": None, "work_dir": None} | stored
    if team or docs:
        options |= {"team": team, "docs": docs}
    if work_dir:
        options["work_dir"] = work_dir
    factory = (lambda: _readers(options["docs"])) if options["docs"] else load_factory(options["team"] or "coder")

    with ExitStack() as stack:
        if as_json:  # whatever the team's own code prints must stay out of the result
            stack.enter_context(redirect_stdout(sys.stderr))
        if not asks:
            stack.enter_context(IOStream.set_default(_Nobody()))
        if options["work_dir"]:
            stack.enter_context(forced_work_dir(_folder(options["work_dir"])))
        conversation = terminal.Terminal(lambda: _limited(build(factory), max_rounds, asks), url, id, claims=options)
        conversation.budget = None if (usd, tokens, seconds) == (None, None, None) else Budget(usd, tokens, seconds)
        stack.callback(conversation.delete_if_empty)
        if as_json:
            answer = _ask(conversation, task, files or [])
        else:
            answer = _converse(conversation, task, files or [], follow_up=not no_input)
            if url and answer:
                print(f"To go on later: tertulia chat --resume {conversation.id[:8]}{' --store ...' * bool(store)}")
    if as_json and answer:
        print(json.dumps(_as_json(answer) | {"id": conversation.id}))
    if answer and answer.stop_reason == "cancelled":
        raise typer.Exit(130)


def _id_and_task(words: list[str], resume: bool, asks: bool) -> tuple[str | None, str]:
    has_id = resume and words and re.fullmatch(r"[0-9a-f]{8,32}", words[0].strip().lower())
    id, tasks = (words[0].strip().lower(), words[1:]) if has_id else (None, words)
    if len(tasks) > 1:
        raise typer.BadParameter("Give one task, in quotes.")
    task = tasks[0] if tasks else ""
    if not task.strip() and not (resume and asks):
        raise typer.BadParameter("The task is empty.")
    return id, task


def _store_url(store: str | None, resume: bool) -> str | None:
    if store is not None:
        return None if store.lower() == "none" else store
    if not resume:
        with suppress(OSError):
            _STORE.parent.mkdir(exist_ok=True)
            if not (ignored := _STORE.with_name(".gitignore")).exists():
                ignored.write_text("*\n")
    is_usable = _STORE.exists() if resume else os.access(_STORE.parent, os.W_OK)
    return f"sqlite:///{_STORE}" if is_usable else None  # a folder that cannot be written still gets its answer


def _folder(work_dir: str) -> Path:
    path = Path(work_dir).expanduser()
    if path.exists() and not path.is_dir():
        raise ConfigError(f"--work-dir takes a folder, and {work_dir} is a file. To attach it, use --file.")
    return path


def _as_json(answer: Answer) -> Json:
    fields = {name: getattr(answer, name) for name in ("text", "stop_reason", "cost", "files", "transcript", "cut_off")}
    if answer.value is not None:
        from pydantic_core import to_jsonable_python

        fields["value"] = to_jsonable_python(answer.value)
    return fields


def _readers(docs: list[str]) -> Team:
    from tertulia.knowledge import RetrieveAssistantAgent, RetrieveUserProxyAgent

    config = {"docs_path": docs, "task": "qa", "n_results": 6}
    user = RetrieveUserProxyAgent("user", "NEVER", retrieve_config=config, code_execution_config=False)
    return Team(user, RetrieveAssistantAgent("assistant"))


def _limited(team: Team, max_rounds: int | None, asks: bool) -> Team:
    if max_rounds and hasattr(team.lead, "groupchat"):
        team.lead.groupchat.max_round = max_rounds + 1  # the task counts as a round there
    elif max_rounds:
        team.user.update_max_consecutive_auto_reply(max_rounds - 1)
    if not asks:
        for agent in team.agents:
            agent.human_input_mode = "NEVER"
    return team


def _ask(conversation: "Terminal", text: str, files: list[str]) -> Answer | None:
    """With no text, finish the turn that a crash or a failure left, if there is one."""
    try:
        if text:
            return conversation.ask(text, files=files)
        return conversation.retry() if conversation.has_failed else conversation.resume()
    except KeyboardInterrupt as interruption:
        so_far: Any = getattr(interruption, "answer", None)
        if not isinstance(so_far, Answer):
            raise
        return so_far


def _converse(conversation: "Terminal", text: str, files: list[str], follow_up: bool) -> Answer | None:
    from tertulia.cli.screen import Screen

    user: Any = conversation.team.user

    def hear(event: events.Event) -> None:
        """Pages of retrieved passages would bury the answer, so only their labels show."""
        is_prompt = hasattr(user, "citations") and getattr(event, "source", "") in ("opening", "program")
        if is_prompt and isinstance(event, events.MessageSent) and event.sender == user.name:
            summary = "\n".join([user.problem, *(f"  with [{label}]" for label in user.citations)])
            event = replace(event, message={"content": summary})
        screen.hear(event)

    screen = Screen()
    screen.recall(conversation.messages)
    while True:
        with events.subscribe(hear, tokens=True):
            answer = _ask(conversation, text, files)
        files = [] if text else files
        if answer:
            screen.conclude(answer)
        is_over = not follow_up or (answer and answer.stop_reason in ("cancelled", "exit"))
        if is_over or not (text := screen.follow_up()):
            return answer
