"""`tertulia store`: look after stored conversations."""

from typing import Annotated

import typer

from tertulia.errors import require

app = typer.Typer(help="Look after stored conversations.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="sqlite:///PATH. Stop its server first.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="postgresql://USER@HOST/DATABASE, with nothing in it.")],
) -> None:
    """Copy an SQLite store to PostgreSQL: all of it, or nothing. The original stays."""
    require("sqlalchemy", "cluster")
    from tertulia.store.copying import copy_store

    counts = copy_store(source, target)
    shown = {"conversations": "conversations", "turns": "turns", "records": "records", "files": "contents"}
    print("Copied " + ", ".join(f"{name}: {counts[table]:,}" for name, table in shown.items()))
