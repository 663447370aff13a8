"""Measuring what a run uses: processes, memory and disk."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from tertulia.sandbox import folders
from tertulia.sandbox.settings import Settings

_LEAST = 4096  # What an empty file or a folder counts for.
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def descendants(pid: int) -> list[psutil.Process]:
    """Parents come before their children."""
    if not _LISTS_CHILDREN:
        with suppress(psutil.Error):
            return psutil.Process(pid).children(recursive=True)  # It reads every process of the machine.
        return []
    found, pending = [], _children(pid)
    for child in pending:
        with suppress(psutil.Error):
            found.append(psutil.Process(child))
            pending += _children(child)
    return found


def _children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listed:
                children += map(int, listed.read().split())
    return children


def excess(tree: list[psutil.Process], temp: str, limits: Settings, max_bytes: int | None) -> str | None:
    """Why these processes must be stopped, if they must."""
    if len(tree) > limits.processes:
        return f'Stopped: over {limits.processes} processes. The sandbox setting "processes" raises the limit.'
    in_memory, on_disk = _temporary_bytes(tree, temp, measure_disk=max_bytes is not None)
    room = (limits.memory << 20) - in_memory
    # Resident size is quick to read but counts shared pages in every process, so it only says when to look closer.
    if resident(tree) > room and sum(map(_proportional, tree)) > room:
        return f'Stopped: over {limits.memory} MB of memory. The sandbox setting "memory" raises the limit.'
    if max_bytes is not None and on_disk > max_bytes:
        return f"Stopped: temporary files may take at most {max_bytes:,} bytes."
    return None


def resident(tree: list[psutil.Process]) -> int:
    total = 0
    for process in tree:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


class FolderCap:
    """Keeps one run from taking its folder over `max_bytes`. In a folder that is over already, code may tidy up."""

    def __init__(self, work: Path, max_bytes: int) -> None:
        self._work, self.max_bytes = work, max_bytes
        self._before = _sizes(work)
        self._most = max(max_bytes, sum(self._before.values()))
        self.reason = f"Stopped: the work folder may hold at most {max_bytes:,} bytes, installed packages included."

    def has_room(self, content: bytes) -> bool:
        return sum(self._before.values()) + len(content) <= self.max_bytes

    def is_exceeded(self) -> bool:
        return sum(_sizes(self._work).values()) > self._most

    def trim(self) -> list[str]:
        """Undo the run's growth, from the largest, until the folder fits. Gives what was deleted or cut back."""
        sizes = _sizes(self._work)
        over = sum(sizes.values()) - self._most
        growth = {name: size - self._before.get(name, 0) for name, size in sizes.items()}
        grown = sorted((name for name in growth if growth[name] > 0), key=lambda name: (growth[name], name))
        trimmed = []
        while grown and over > 0:
            name = grown.pop()  # Among equals, a folder comes after what it holds.
            if name in self._before:
                with suppress(OSError), folders.open_file(self._work, name, os.O_RDWR) as file:
                    os.ftruncate(file.fileno(), self._before[name] - _LEAST)
            else:
                folders.remove(self._work, name)
            over -= growth[name]
            trimmed.append(name)
        if packages := [name for name in trimmed if name.startswith(f"{folders.ENVIRONMENT}/")]:
            for name in sorted(grown, reverse=True):  # Half a package is worse than none.
                if name not in self._before and "/site-packages/" in name:
                    folders.remove(self._work, name)
        return [name for name in trimmed if name not in packages] + ["new packages"] * bool(packages)


def _sizes(folder: Path) -> dict[str, int]:
    sizes = {}
    for name, entry, locked in folders.entries(folder, lambda _: True, limit=None):
        with suppress(OSError):
            size = entry.stat(follow_symlinks=False).st_size if entry.is_file(follow_symlinks=False) else 0
            sizes[name] = 1 << 40 if locked else size + _LEAST  # It could hold anything.
    return sizes


def _temporary_bytes(tree: list[psutil.Process], temp: str, measure_disk: bool) -> tuple[int, int]:
    """What the temporary folder and files without a name take, in memory and on disk."""
    in_memory = on_disk = 0
    for info in {(info.st_dev, info.st_ino): info for info in _nameless_files(tree)}.values():
        if info.st_dev in _memory_devices():
            in_memory += info.st_blocks * 512
        else:
            on_disk += info.st_blocks * 512
    if os.stat(temp).st_dev in _memory_devices():
        in_memory += sum(_sizes(Path(temp)).values())
    elif measure_disk:
        on_disk += sum(_sizes(Path(temp)).values())
    return in_memory, on_disk


def _nameless_files(tree: list[psutil.Process]) -> Iterator[os.stat_result]:
    """Open files that were deleted or never had a name, as `memfd_create` makes them."""
    for process in tree:
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    info = descriptor.stat()
                    if stat.S_ISREG(info.st_mode) and not info.st_nlink:
                        yield info


@cache
def _memory_devices() -> set[int]:
    """The file systems whose files are held in memory."""
    devices = set()
    with suppress(OSError, AttributeError), open(os.memfd_create("probe")) as probe:
        devices.add(os.fstat(probe.fileno()).st_dev)
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype in ("tmpfs", "ramfs"):
            with suppress(OSError):
                devices.add(os.stat(mount.mountpoint).st_dev)
    return devices


def _proportional(process: psutil.Process) -> int:
    with suppress(psutil.Error, AttributeError):
        return int(process.memory_full_info().pss)
    return resident([process])
