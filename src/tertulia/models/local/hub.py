"""Models on the Hugging Face hub and in its cache."""

from pathlib import Path
from types import ModuleType

from tertulia.errors import ModelError, require


def _hub() -> ModuleType:
    return require("huggingface_hub", "local")


def _constants() -> ModuleType:
    return require("huggingface_hub.constants", "local")


def cached_folder(repository: str) -> Path | None:
    """Where the cache keeps what has been downloaded of a repository, if anything has."""
    home = Path(_constants().HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    revision = home / "refs" / "main"
    return home / "snapshots" / revision.read_text().strip() if revision.is_file() else None


def conversions_folder() -> Path:
    """Where converted weights are kept: in the hub's cache, so that HF_HOME moves them too."""
    folder = Path(_constants().HF_ASSETS_CACHE, "tertulia", "gguf", "v1")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def file_names(repository: str) -> list[str]:
    """Ask the hub once, without the retries of a download, what a repository holds."""
    hub = _hub()
    try:
        return [file.rfilename for file in hub.model_info(repository, timeout=10).siblings]
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between versions.
        raise _unavailable(repository, error) from error


def download(repository: str, names: list[str]) -> Path:
    """Fetch the named files into the cache, and return the repository's folder there."""
    hub = _hub()
    try:
        # One by one, as the hub's pool of threads would outlive a Ctrl-C.
        paths = [Path(hub.hf_hub_download(repository, name)) for name in names]
    except Exception as error:
        raise _unavailable(repository, error) from error
    return paths[0].parents[names[0].count("/")]


class Unavailable(ModelError):
    """A model could not be fetched."""

    def __init__(self, repository: str, reason: str) -> None:
        super().__init__(
            f"{repository} is not on this machine, and {reason}. Check the name, the connection and the disk space, "
            "set HF_TOKEN for a gated model, or give the path of a model."
        )
        self.reason = reason


def _unavailable(repository: str, error: Exception) -> Unavailable:
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    status = next((response.status_code for response in responses if response is not None), None)
    if status in (401, 404) or type(error).__name__ == "HFValidationError":
        return Unavailable(repository, "the hub has no such model, or shows it only to those with access")
    if status:
        return Unavailable(repository, f"the hub refused it (HTTP {status})")
    return Unavailable(repository, f"it could not be fetched ({str(error).rstrip('.')})")
