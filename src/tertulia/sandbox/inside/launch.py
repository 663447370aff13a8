"""The parent of every run: it starts the command, and when that ends or the program hangs up, kills all that is left.

Run as `python -I -S launch.py MODE CHANNEL RULESET FOLDER COMMAND...`. It starts once for each block,
so it imports little: `socket` and `signal` alone would cost more than the sandbox does.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import resource
import select
import sys


def ready(channel: _socket.socket, fd: int | None = None) -> None:
    """Tell the program that confinement is in place, handing it a descriptor to serve."""
    rights = [] if fd is None else [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder))]
    channel.sendmsg([b"."], rights)


def call(function: str, *arguments: int | bytes) -> int:
    import ctypes

    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}{arguments[:1]}: {os.strerror(ctypes.get_errno())}")
    return result


def confine(channel: _socket.socket, ruleset: int) -> int:
    """Give up root's powers, enter the Landlock ruleset and load the seccomp filter; return the filter's listener."""
    import ctypes
    import struct

    message = channel.recv(1 << 16)
    seccomp, program = int.from_bytes(message[:2], "big"), ctypes.create_string_buffer(message[2:])
    call("prctl", 38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
    own = os.open("/proc/self", os.O_PATH)
    call("syscall", 445, ruleset, 1, struct.pack("=Qi", 0b1100, own), 0)  # landlock_add_rule: read our own /proc
    call("syscall", 446, ruleset, 0)  # landlock_restrict_self
    description = struct.pack("HP", len(message[2:]) // 8, ctypes.addressof(program))
    return call("syscall", seccomp, 1, 1 << 3, description)  # SET_MODE_FILTER, NEW_LISTENER


def become(mode: str, channel: _socket.socket, ruleset: int, folder: str, command: list[str]) -> None:
    os.setsid()
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if largest := int(os.environ.pop("TERTULIA_LARGEST_FILE", 0)):  # One call can fill a disk between two checks.
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    if mode == "landlock":
        os.set_inheritable(ruleset, False)
        ready(channel, confine(channel, ruleset))
    elif mode == "listen":  # The proxy's socket has to be made inside our network namespace.
        listener = _socket.socket()
        listener.bind(("127.0.0.1", int(os.environ["http_proxy"].rpartition(":")[2])))
        listener.listen(512)
        ready(channel, listener.fileno())
    else:
        ready(channel)
    os.execvp(command[0], command)


def wait(child: int, channel: _socket.socket, wakeup: int) -> int:
    poll = select.poll()
    poll.register(wakeup, select.POLLIN)
    poll.register(channel, select.POLLHUP if sys.platform == "linux" else select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not pid:
            if any(fd != wakeup for fd, _ in poll.poll()):
                return 137
            os.read(wakeup, 4096)


def kill_group(pid: int) -> None:
    try:
        group = os.getpgid(pid)
        os.kill(pid if group == os.getpgrp() else -group, _signal.SIGKILL)
    except OSError:
        pass


def sweep() -> None:
    """As a subreaper we inherit every orphan, so killing our children until none is left kills the whole tree."""
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{pid}/stat", "rb") as stat:
                    if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        kill_group(int(pid))
            except (OSError, IndexError):
                continue


def main() -> None:
    mode, number, ruleset, folder, *command = sys.argv[1:]
    channel = _socket.socket(fileno=int(number))
    os.set_inheritable(int(number), False)
    first = os.getpid() == 1  # The kernel empties a PID namespace when its first process ends.
    if sys.platform == "linux" and not first:
        call("prctl", 36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
    wakeup, alarm = os.pipe()
    os.set_blocking(alarm, False)
    _signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    if not (child := os.fork()):
        try:
            become(mode, channel, int(ruleset), folder, command)
        except OSError as error:
            print(f"Could not start {command[0]}: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(127)
    code = wait(child, channel, wakeup)
    try:
        if sys.platform != "linux":
            os.killpg(child, _signal.SIGKILL)
        elif not first:
            sweep()
    finally:
        os._exit(code)


if __name__ == "__main__":
    main()
