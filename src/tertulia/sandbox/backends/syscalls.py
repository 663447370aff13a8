"""The system call filters. Landlock's also closes what namespaces would: sockets, file metadata and other processes.

Calls that are safe only for some targets are passed to `Broker`. It never approves a pointer, which the caller could
change afterwards: it makes the call itself, on its own copy of the arguments.
"""

import ctypes
import errno
import os
import socket
import stat
import struct
from contextlib import suppress
from functools import cache

from seccompy import ArgCmp, CmpOp, Filter
from seccompy.notify import AddFdFlag, Listener, Notification, RespFlag
from seccompy.syscalls import syscall_name, syscall_nr

from tertulia.sandbox.limits import descendants
from tertulia.sandbox.process import Child, Job

_ALWAYS_DENIED = {
    errno.EPERM: "ptrace process_vm_readv process_vm_writev pidfd_getfd setns bpf perf_event_open userfaultfd keyctl "
    "add_key request_key syslog shmget shmat shmctl msgget msgsnd msgrcv msgctl mq_open mq_unlink",
    errno.ENOSYS: "io_uring_setup clone3 fchmodat2",
}
_DENIED_ON_LANDLOCK = {
    errno.EPERM: "bind listen unshare semget semop semtimedop semctl chown fchown lchown fchownat utime utimes "
    "futimesat ioprio_set",
    errno.ENOTSUP: "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr",
}
_MODE_ARGUMENT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "creat": 1, "mknod": 1, "mknodat": 2, "open": 2, "openat": 3}
_OWN_PROCESS_ONLY = "prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr"
_SIGNALS = "kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"
_FIRST_UNREVIEWED = 463
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _CLONE_NEWUSER = -100, 0x100, 0x10000000


def _has(index: int, value: int, mask: int = 0xFFFFFFFF) -> ArgCmp:
    """The kernel ignores the top half of an `int` argument, so a rule that denies must ignore it too."""
    return ArgCmp(index, CmpOp.MASKED_EQ, value, mask)


@cache
def bubblewrap_filter() -> bytes:
    """What namespaces leave open: the kernel's keyring, its riskiest calls, uncounted memory and setuid files."""
    rules = Filter()
    _deny(rules, _ALWAYS_DENIED)
    _deny(rules, {errno.ENOSYS: "openat2"})  # Its mode is behind a pointer.
    for name, mode in _MODE_ARGUMENT.items():
        with suppress(ValueError):
            rules.errno(name, errno.EPERM, args=[_has(mode, stat.S_ISUID, stat.S_ISUID), *_creating(name)])
    for name in ("clone", "unshare"):
        rules.errno(name, errno.EPERM, args=[_has(0, _CLONE_NEWUSER, _CLONE_NEWUSER)])
    return _program(rules)


def _creating(name: str) -> list[ArgCmp]:
    """`open` reads its mode only when it creates a file."""
    return [_has(_MODE_ARGUMENT[name] - 1, os.O_CREAT, os.O_CREAT)] if name.startswith("open") else []


@cache
def filter_message(signals_scoped: bool) -> bytes:
    """For the launcher on Landlock: the number of the seccomp call, then the filter."""
    rules = Filter()
    for name, owner in (("fchown", 1), ("fchownat", 2)):  # tar, as root, gives each file to the owner it already has.
        rules.errno(name, 0, args=[_has(owner, os.getuid()), _has(owner + 1, os.getgid())])
    _deny(rules, _ALWAYS_DENIED)
    _deny(rules, _DENIED_ON_LANDLOCK)
    for name in ("connect", "chmod", "fchmod", "fchmodat", "utimensat", *(() if signals_scoped else _SIGNALS)):
        with suppress(ValueError):
            rules.notify(name)
    for protocol in (0, socket.IPPROTO_TCP):
        rules.allow("socket", args=[_has(0, socket.AF_INET), _has(1, socket.SOCK_STREAM, 0xF), _has(2, protocol)])
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):  # A datagram pair could send to any socket file.
        rules.allow("socketpair", args=[_has(0, socket.AF_UNIX), _has(1, kind, 0xF)])
    for name in _OWN_PROCESS_ONLY:
        rules.allow(name, args=[_has(0, 0)])
    rules.allow("setpriority", args=[_has(0, os.PRIO_PROCESS), _has(1, 0)])
    for name in ("socket", "socketpair", "setpriority", *_OWN_PROCESS_ONLY):
        rules.errno(name, errno.EPERM)
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):  # Fast Open connects without `connect`.
        rules.errno(name, errno.EPERM, args=[_has(flags, socket.MSG_FASTOPEN, socket.MSG_FASTOPEN)])
    rules.errno("clone", errno.EPERM, args=[_has(0, _CLONE_NEWUSER, _CLONE_NEWUSER)])
    for request in (0x40086602, 0x401C5820, 0x8901, 0x8902):  # Set a file's flags; aim SIGIO at a process.
        rules.errno("ioctl", errno.EPERM, args=[_has(1, request)])
    if not signals_scoped:
        rules.errno("pidfd_send_signal", errno.ENOSYS)
        for command in (8, 15):  # F_SETOWN, F_SETOWN_EX
            rules.errno("fcntl", errno.EPERM, args=[_has(1, command)])
    return syscall_nr("seccomp").to_bytes(2, "big") + _program(rules)


def _deny(rules: Filter, calls: dict[int, str]) -> None:
    for error, names in calls.items():
        for name in names.split():
            with suppress(ValueError):  # Arm lacks the oldest calls.
                rules.errno(name, error)


def _program(rules: Filter) -> bytes:
    # Ahead of the rules, which match exact numbers: newer calls, and the x32 aliases of old ones, do not exist.
    guard = [(0x20, 0, 0, 0), (0x35, 0, 1, _FIRST_UNREVIEWED), (0x06, 0, 0, 0x50000 | errno.ENOSYS)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in guard) + rules.program


class Broker:
    """Answers the calls that the filter passes on, for as long as the job runs."""

    def __init__(self, job: Job, child: Child) -> None:
        self.job, self.launcher = job, child.process.pid
        self.calls = job.cleanup.enter_context(Listener(child.handed[0]))
        job.handlers[self.calls.fileno()] = self.answer

    def answer(self) -> None:
        with suppress(OSError):  # The caller may die at any moment.
            call = self.calls.recv()
            name, flags = syscall_name(call.nr), RespFlag.NONE
            try:
                if name in _SIGNALS:
                    self._check_signal(_int(call.args[0]))
                    flags = RespFlag.CONTINUE
                elif name == "connect":
                    self._connect(call)
                else:
                    self._change_metadata(name, call)
            except (OSError, ValueError, OverflowError, struct.error) as error:
                self.calls.respond(call.id, error=getattr(error, "errno", None) or errno.EINVAL)
            else:
                self.calls.respond(call.id, flags=flags)

    def _check_signal(self, target: int) -> None:
        ours = {0}
        for member in descendants(self.launcher):
            with suppress(OSError):
                ours |= {member.pid, -os.getpgid(member.pid)}
        if target not in ours:
            gone = target < -1 or (target > 0 and not os.path.exists(f"/proc/{target}"))
            raise OSError(errno.ESRCH if gone else errno.EPERM, "outside the sandbox")

    def _connect(self, call: Notification) -> None:
        """Swap the caller's socket for one that we connect to the proxy, if that is where it wanted to go."""
        fd, address = _int(call.args[0]), _read(call, 1, 8)
        wanted = socket.inet_ntoa(address[4:8]), int.from_bytes(address[2:4], "big")
        if not self.job.listener or wanted != self.job.listener.getsockname():
            raise OSError(errno.ENETUNREACH, "not the proxy")
        with open(f"/proc/{call.pid}/fdinfo/{fd}") as info:
            flags = int(info.read().split()[3], 8)
        with socket.create_connection(wanted, 1) as connection:
            connection.setblocking(not flags & os.O_NONBLOCK)
            own = connection.fileno()
            self.calls.addfd(call.id, own, flags=AddFdFlag.SETFD, newfd=fd, newfd_flags=flags & os.O_CLOEXEC)

    def _change_metadata(self, name: str, call: Notification) -> None:
        """chmod and utimensat, for files that the code may write."""
        base = _AT_FDCWD if name == "chmod" else _int(call.args[0])
        pointer = 0 if name == "chmod" else 1
        path = f"/proc/{call.pid}/" + ("cwd" if base == _AT_FDCWD else f"fd/{base}")
        if name != "fchmod" and call.args[pointer]:
            given = os.fsdecode(_read(call, pointer, 4096).partition(b"\0")[0])
            path = os.path.join(path, given.replace("/proc/self/", f"/proc/{call.pid}/", 1))
        on_link = name == "utimensat" and call.args[3] & _AT_SYMLINK_NOFOLLOW
        fd = os.open(path, os.O_PATH | (os.O_NOFOLLOW if on_link else 0))
        try:
            held = f"/proc/self/fd/{fd}"
            real = os.readlink(held)
            if not real.startswith("/") or self.job.view.access(real) != "write":
                raise OSError(errno.EACCES, "not writable")
            if name != "utimensat":
                os.chmod(held, call.args[2 if name == "fchmodat" else 1] & 0o777)
                return
            times = _read(call, 2, 32).ljust(32, b"\0") if call.args[2] else None
            if ctypes.CDLL(None, use_errno=True).utimensat(_AT_FDCWD, held.encode(), times, 0):
                raise OSError(ctypes.get_errno(), "utimensat")
        finally:
            os.close(fd)


def _int(argument: int) -> int:
    return ctypes.c_int(argument).value


def _read(call: Notification, index: int, size: int) -> bytes:
    """The memory that an argument points to."""
    with open(f"/proc/{call.pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, call.args[index])
