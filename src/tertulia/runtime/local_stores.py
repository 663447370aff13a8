"""The stores that this process's `Conversation` objects have open. Each closes when the last of them is gone."""

import tempfile
import threading
import weakref
from pathlib import Path

from tertulia import _bridge
from tertulia.runtime.engine import this_process
from tertulia.runtime.history import Histories
from tertulia.store import drivers, files
from tertulia.store.database import Database
from tertulia.store.workspaces import Workspaces

_open: weakref.WeakValueDictionary[str, "OpenStore"] = weakref.WeakValueDictionary()
_lock = threading.Lock()
_bridge.after_fork(_open.clear)


class OpenStore:
    def __init__(self, url: str | None) -> None:
        folder = None if url else Path(tempfile.mkdtemp(prefix="tertulia-")).resolve()
        self.database = Database(url or f"sqlite:///{folder}/store.db", durable=bool(url), serves=False)
        self.workspaces, self.histories = Workspaces(self.database, keep=True), Histories()
        self.running: dict[str, object] = {}  # the conversations that have a turn running in this process
        weakref.finalize(self, _close, self.database, folder, this_process())


def _close(database: Database, folder: Path | None, process: str) -> None:
    def close() -> None:
        database.close()
        if folder:
            files.remove(folder.parent, folder.name)

    if process != this_process():
        return
    if threading.main_thread().is_alive():  # the collector may have struck on one of the store's own threads
        threading.Thread(target=close, name="tertulia-closer").start()
    else:
        close()


def opened(url: str | None) -> OpenStore:
    """With no URL, a temporary store of its own."""
    if url is None:
        return OpenStore(None)
    path = drivers.path_of(drivers.parsed_url(url))
    with _lock:
        store = _open.get(key := str(path or url))
        if store is None or (path and not path.exists()):
            store = _open[key] = OpenStore(url)
        return store


def has_ended(process: str | None) -> bool:
    """Whether the process that claimed a turn is known to run it no longer."""
    import psutil

    pid, _, host = (process or this_process()).partition("@")
    is_on_this_machine = host == this_process().partition("@")[2]
    return process in (None, this_process()) or (is_on_this_machine and not psutil.pid_exists(int(pid)))
