"""`tertulia doctor`: what would be used here, and why."""

import platform
from importlib.util import find_spec
from pathlib import Path

import typer

import tertulia
from tertulia.cli.chat import Model, use_model
from tertulia.errors import TertuliaError
from tertulia.io import printable
from tertulia.models.defaults import default_model
from tertulia.models.entry import Entry


def doctor(model: Model = None) -> None:
    """Say which model and which sandbox would be used, and why. No model is called."""
    from tertulia import sandbox

    use_model(model)
    print(f"Tertulia {tertulia.__version__} on Python {platform.python_version()}")
    is_well = True
    for title, check in (("Model", _model), ("Sandbox", sandbox.describe), ("import autogen", _classic_import)):
        try:
            finding = check()
        except (TertuliaError, OSError) as error:
            finding, is_well = f"PROBLEM. {error}", False
        print(printable(f"\n{title}\n{finding}").replace("\n", "\n  ").replace("\n  ", "\n", 1))
    raise typer.Exit(0 if is_well else 1)


def _model() -> str:
    entries, reason = default_model()
    lines = [f"Chosen because {reason}."]
    for index, settings in enumerate(entries):
        entry = Entry(settings, f"Entry {index}")
        if settings.get("api_type") == "local":
            from tertulia.models import local

            lines.append(local.describe(entry.model))
        else:
            where = settings.get("model_client_cls") or entry.provider.endpoint
            lines.append(f"{entry.model} at {where}, price {'known' if entry.has_price else 'unknown'}")
    return "\n".join(lines)


def _classic_import() -> str:
    found = find_spec("autogen")
    if (
        found is not None
        and found.origin
        and "tertulia.classic.paths" in Path(found.origin).read_text("utf-8", "replace")
    ):
        return "Gives Tertulia."
    raise TertuliaError(
        f"It gives {found.origin if found else 'nothing'}: another package's `autogen` wins over ours. "
        "Run `pip uninstall autogen pyautogen ag2 autogen-agentchat`, or write `import tertulia as autogen`."
    )
