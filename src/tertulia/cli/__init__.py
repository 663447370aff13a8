"""The `tertulia` command."""

import sys

import typer

from tertulia.cli import store
from tertulia.cli.chat import chat
from tertulia.cli.doctor import doctor
from tertulia.cli.eval import eval_command, report_command
from tertulia.cli.new import new
from tertulia.cli.serve import serve
from tertulia.cli.worker import worker
from tertulia.errors import TertuliaError
from tertulia.io import printable
from tertulia.models.failures import is_model_failure

app = typer.Typer(
    help="Agents, tools, generated code and people that solve tasks by conversation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a rich traceback can show variables, and so keys
    rich_markup_mode=None,
)
app.command()(chat)
app.command()(new)
app.command("eval")(eval_command)
app.command("report")(report_command)
app.command()(serve)
app.command()(worker)
app.add_typer(store.app, name="store")
app.command()(doctor)


def main() -> None:
    try:
        app()
    except Exception as error:
        if not isinstance(error, TertuliaError | FileNotFoundError) and not is_model_failure(error):
            raise
        sys.exit(f"Error: {printable(str(error))}")
