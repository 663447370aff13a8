"""`tertulia new`: have a model design a team, and write it as a file to read, change and run."""

import keyword
import re
import shlex
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from tertulia import _bridge
from tertulia.agents.presets import AssistantAgent
from tertulia.classic.team_design import WITH_CODE, Design, Expert, design_team
from tertulia.errors import ConfigError
from tertulia.io import printable
from tertulia.models.defaults import model_config

_WIDTH = 100
_TAKEN = {"team", "user", "group", "model_config"}  # names that the file itself uses

_FILE = '''\
"""A team that a model designed. Read it, and change whatever you like."""

from tertulia import {imports}


def team() -> Team:
{task}
{agents}
    user = UserProxyAgent("user", {user_settings})
{ending}
'''
_PAIR = "    return Team(user, {first})"
_GROUP = """\
    group = GroupChat(
        [{members}, user],
        speaker_selection_method="handoff",  # each speaker names the next
        first_speaker={first},
        max_round=20,
    )
    return Team(user, GroupChatManager(group, llm_config=model_config()))"""


def new(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What the team is for.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")] = Path(
        "team.py"
    ),
    model: Annotated[str | None, typer.Option(metavar="SPEC", help="The model that designs the team.")] = None,
    max_agents: Annotated[int, typer.Option(metavar="N", min=1, help="The most agents in the team.")] = 4,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Have a model design a team for a task, and write it as a Python file."""
    if output.suffix != ".py" or output.is_dir() or not output.parent.is_dir():
        raise ConfigError(f"--output must be a .py file in a folder that exists, not {output}.")
    if output.exists() and not force:
        raise ConfigError(f"{output} already exists. Name another file with --output, or pass --force.")
    design = _bridge.run(design_team(AssistantAgent("designer", llm_config=model_config(model)), task, max_agents))
    output.write_text(_source(task, design), encoding="utf-8")
    print(printable(f"Wrote {output}:"))
    for expert in design.experts:
        print(printable(f"  {expert.name}: {' '.join(expert.description.split())}"))
    command = ["tertulia", "chat", "--team", f"{output}:team", *(["--model", model] if model else [])]
    print(printable(f"Talk to it with: {shlex.join(command)}"))


def _source(task: str, design: Design) -> str:
    variables = _variables(design.experts)
    is_group = len(variables) > 1
    imports = ["AssistantAgent", "Team", "UserProxyAgent"]
    if is_group:
        imports = ["AssistantAgent", "GroupChat", "GroupChatManager", "Team", "UserProxyAgent", "model_config"]
    agents = [_agent(name, expert, design.coding) for name, expert in zip(variables, design.experts, strict=True)]
    code = "max_consecutive_auto_reply=10" if design.coding else "code_execution_config=False"
    return _FILE.format(
        imports=", ".join(imports),
        task="\n".join(f"    # {printable(line)}" for line in textwrap.wrap(f"For the task: {task}", _WIDTH)),
        agents="\n".join(agents),
        user_settings=f'human_input_mode="NEVER", {code}',
        ending=(_GROUP if is_group else _PAIR).format(members=", ".join(variables), first=variables[0]),
    )


def _variables(experts: list[Expert]) -> list[str]:
    names: list[str] = []
    for expert in experts:
        name = re.sub(r"^(?=\d)", "agent_", expert.name.lower())
        while keyword.iskeyword(name) or name in _TAKEN or name in names:
            name += "_agent"
        names.append(name)
    return names


def _agent(variable: str, expert: Expert, coding: bool) -> str:
    instructions = f"{expert.system_message}\n{WITH_CODE}" if coding else expert.system_message
    return (
        f"    {variable} = AssistantAgent(\n"
        f"        {_quoted(expert.name)},\n"
        f"        description={_literal(expert.description)},\n"
        f"        system_message={_literal(instructions)},\n"
        "    )"
    )


def _literal(text: str) -> str:
    """The text as Python source, wrapped. Whatever the model wrote stays text."""
    pieces = [piece for line in text.splitlines(keepends=True) for piece in _wrapped(line)]
    if len(pieces) == 1:
        return _quoted(text)
    return "(\n" + "".join(f"            {_quoted(piece)}\n" for piece in pieces) + "        )"


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, _WIDTH - 10, expand_tabs=False, replace_whitespace=False, drop_whitespace=False)


def _quoted(text: str) -> str:
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'
