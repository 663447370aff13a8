"""This program's kernels: which conversation has which, and how many there may be."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tertulia import _bridge, session
from tertulia.errors import ConfigError
from tertulia.sandbox import folders

if TYPE_CHECKING:
    from tertulia.sandbox.confinement import Confinement
    from tertulia.sandbox.kernel import Kernel
    from tertulia.sandbox.process import Job
    from tertulia.sandbox.watcher import ProcessEnd

_SECONDS_BETWEEN_SWEEPS = 1.0


class KernelOwner:
    """Stands for one conversation. Its kernel ends when this is collected."""


@dataclass
class _Slot:
    """A conversation's place in the pool.

    Attributes:
        owner: Tells whether the conversation still exists.
        runs: How many of its messages have run Python, as far as this process knows.
        lost: Why the model must be told that its variables are gone.
    """

    key: Hashable
    owner: Callable[[], object]
    kernel: "Kernel | None" = None
    work: Path | None = None
    runs: int = 0
    lost: str = ""
    is_stored: bool = False
    is_obsolete: bool = False
    is_busy: bool = False
    used_at: float = field(default_factory=time.monotonic)


class _KernelPool:
    def __init__(self) -> None:
        self._slots: dict[object, _Slot] = {}
        self._changed = threading.Condition()
        self._sweeper: threading.Thread | None = None
        # bubblewrap dies with the thread that started it, so all are started by one that lasts.
        self._starter = ThreadPoolExecutor(1, thread_name_prefix="tertulia-kernels")

    def slot_of(self, owner: Hashable) -> _Slot:
        """A stored conversation, whose agents are made anew for each turn, is known by a key instead of an owner."""
        is_stored = not isinstance(owner, KernelOwner)
        key = owner if is_stored else id(owner)
        with self._changed:
            slot = self._slots.get(key)
            if slot and slot.owner() is None:  # Its id has been given to a new object.
                self._slots[object()], slot = slot, None
            if not slot:
                reference: Callable[[], object] = (lambda: owner) if is_stored else weakref.ref(owner)
                slot = self._slots[key] = _Slot(key, reference, is_stored=is_stored)
            slot.used_at = time.monotonic()
            return slot

    @contextmanager
    def borrow(self, slot: _Slot, rules: "Confinement") -> Iterator["Kernel"]:
        """The slot's kernel, started if need be. Waits while it is busy, or while every place is."""
        with self._changed:
            while slot.is_busy or not (slot.kernel or self._make_room()):
                self._changed.wait(0.05)
                _bridge.check_cancelled()
            slot.is_busy = True
            self._slots.setdefault(slot.key, slot)  # It may have been swept during a long shell block.
        try:
            yield self._fitting_kernel(slot, rules)
        finally:
            with self._changed:
                slot.is_busy, slot.used_at = False, time.monotonic()
                if slot.kernel and not slot.kernel.is_alive:
                    self._end(slot, slot.lost)
                self._free_memory(spare=slot)
                self._changed.notify_all()

    def running_in(self, work: Path) -> list[_Slot]:
        with self._changed:
            return [slot for slot in self._slots.values() if slot.kernel and slot.work == work]

    def end(self, slots: list[_Slot] | None = None) -> None:
        """End these kernels, or all. A busy one is replaced before its next cell."""
        with self._changed:
            for slot in list(self._slots.values()) if slots is None else slots:
                slot.is_obsolete = True
                if not slot.is_busy:
                    self._end(slot, "")

    def _fitting_kernel(self, slot: _Slot, rules: "Confinement") -> "Kernel":
        from tertulia.sandbox.kernel import Kernel

        if slot.is_obsolete:
            self._end(slot, slot.lost)
        elif slot.kernel and not slot.kernel.is_alive:
            self._end(slot, "it had ended")
        elif slot.kernel and slot.kernel.fingerprint != rules.fingerprint():
            self._end(slot, "the files that code may see have changed")
        if not slot.kernel:
            slot.kernel, slot.work = self._starter.submit(copy_context().run, Kernel, rules).result(), rules.work
            self._keep_sweeping()
        else:
            slot.lost = ""
        return slot.kernel

    def _end(self, slot: _Slot, reason: str) -> None:
        kernel, slot.kernel, slot.lost, slot.is_obsolete = slot.kernel, None, reason, False
        if kernel:
            kernel.end()

    def _idle(self) -> list[_Slot]:
        """From the longest unused."""
        return sorted((s for s in self._slots.values() if s.kernel and not s.is_busy), key=lambda slot: slot.used_at)

    def _make_room(self) -> bool:
        if sum(1 for slot in self._slots.values() if slot.kernel or slot.is_busy) < _setting("TERTULIA_KERNELS", 16):
            return True
        for slot in self._idle()[:1]:
            self._end(slot, "another conversation needed its place")
            return True
        return False

    def _free_memory(self, spare: _Slot | None = None) -> None:
        """The kernel that ran last stays: the "memory" setting bounds it."""
        idle = self._idle()
        if len(idle) < 2:
            return
        over = sum(slot.kernel.memory for slot in self._slots.values() if slot.kernel) - _memory_for_kernels()
        for slot in idle[:-1]:
            if over > 0 and slot.kernel and slot is not spare:
                over -= slot.kernel.memory
                self._end(slot, "memory was short")

    def _keep_sweeping(self) -> None:
        with self._changed:
            if not self._sweeper:
                self._sweeper = threading.Thread(target=self._sweep, name="tertulia-kernels", daemon=True)
                self._sweeper.start()

    def _sweep(self) -> None:
        """End the kernels of conversations that no longer exist, and of stored ones that have gone quiet."""
        while self._sweeper is threading.current_thread():
            time.sleep(_SECONDS_BETWEEN_SWEEPS)
            with self._changed:
                long_ago = time.monotonic() - _setting("TERTULIA_KERNEL_IDLE", 1800)
                for key, slot in list(self._slots.items()):
                    if not slot.is_busy and (slot.owner() is None or (slot.is_stored and slot.used_at < long_ago)):
                        self._end(self._slots.pop(key), "")
                if not self._slots:
                    self._sweeper = None


_pool = _KernelPool()
_current: ContextVar[_Slot | None] = ContextVar("kernel_slot", default=None)
atexit.register(lambda: _pool.end())


def _forget_the_parents_kernels() -> None:
    global _pool
    _inherited.append(_pool)  # Collecting it would delete the temporary folders that the parent still uses.
    _pool = _KernelPool()


_inherited: list[_KernelPool] = []
_bridge.after_fork(_forget_the_parents_kernels)


@contextmanager
def conversation(owner: KernelOwner, earlier_runs: int | None = None) -> Iterator[None]:
    """Say whose kernel runs the cells inside.

    Args:
        owner: Lives as long as the conversation. A stored conversation's folder takes its place.
        earlier_runs: How many earlier messages in the history ran Python, if there is a history. This shows when a
            new chat has begun, and when cells have run in some other process, so that the variables here are wrong.
    """
    slot = _slot_of(owner)
    if earlier_runs is not None:
        if earlier_runs > slot.runs and (slot.is_stored or not slot.runs):
            slot.is_obsolete, slot.lost = True, "this conversation was idle, or has moved"
        elif slot.runs and not earlier_runs and not slot.is_stored:
            slot.is_obsolete, slot.lost = True, ""
        slot.runs = max(slot.runs, earlier_runs + 1)
    with _bridge.bound(_current, slot):
        yield


def run_cell(
    code: str, name: str | None, displays: str | None, rules: "Confinement", timeout: float
) -> tuple["Job", "ProcessEnd"]:
    """Run code in the kernel of the current `conversation`. Outside any, the work folder has a kernel of its own."""
    from tertulia.sandbox.kernel import GONE

    check_settings()
    slot = _current.get() or _pool.slot_of(rules.work)
    with _pool.borrow(slot, rules) as kernel:
        lost, slot.lost = slot.lost, "a cell was stopped"  # Unless the result below can tell the model itself.
        ending = kernel.run({"code": code, "name": name, "displays": displays}, rules, timeout)
        slot.lost = ""
    if lost:
        ending.output = f"Sandbox: Python was restarted, as {lost}. Earlier {GONE}\n{ending.output}"
    return kernel.job, ending


def is_in_conversation() -> bool:
    return _current.get() is not None


def end_for(owner: KernelOwner) -> None:
    """End the kernel of this `conversation`."""
    _pool.end([_slot_of(owner)])


def running_in(folder: str | os.PathLike[str]) -> bool:
    """Whether a kernel works in this folder. It loses its variables if the folder is deleted and made again."""
    return bool(_pool.running_in(Path(folder).resolve()))


def end_in(folder: str | os.PathLike[str]) -> None:
    """End the kernels that work in this folder, as before deleting it."""
    _pool.end(_pool.running_in(Path(folder).resolve()))


def check_settings() -> None:
    for name in ("TERTULIA_KERNELS", "TERTULIA_KERNEL_IDLE", "TERTULIA_KERNEL_MEMORY"):
        _setting(name, 1)


def _slot_of(owner: KernelOwner) -> _Slot:
    if not (forced := folders.forced.get()):
        return _pool.slot_of(owner)
    chat = session.active() if forced.attached is None else None  # The user's own folder may serve several.
    return _pool.slot_of((forced.path, chat and chat.id))


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise ConfigError(f"{name} must be a positive whole number, not {text!r}.")
    return int(text or default)


def _memory_for_kernels() -> int:
    """By default, half of what the machine or the container has."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return _setting("TERTULIA_KERNEL_MEMORY", total >> 21) << 20
