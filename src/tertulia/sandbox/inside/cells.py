# mypy: ignore-errors
"""The kernel of generated code: an IPython shell that takes cells from a socket and prints what they show.

Run as `python cells.py SOCKET`. Each request is a line of JSON, and so is each reply: `[exit code, error]`.
"""

import base64
import importlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import tertulia_displays
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

WORK = os.environ["TERTULIA_WORK_DIR"]
SHELL = shutil.which("bash")
STREAMS = sys.stdout, sys.stderr
PICTURES = {"image/png": "png", "image/jpeg": "jpg", "image/svg+xml": "svg"}


def wants_page(text):
    """A table's HTML only repeats its text, but `<IPython.core.display.HTML object>` says nothing."""
    return "TERTULIA_DISPLAYS" in os.environ or not text or (text.startswith("<") and text.endswith(">"))


def show(data):
    """Print a value's text, and save its picture or page."""
    text = data.get("text/markdown") or data.get("text/plain", "")
    kind = next((kind for kind in PICTURES if kind in data), None)
    if text and not kind:
        print(text)
    if not kind and not ("text/html" in data and wants_page(text)):
        return
    content = data[kind or "text/html"]
    if isinstance(content, str):
        content = base64.b64decode(content) if kind in ("image/png", "image/jpeg") else content.encode()
    tertulia_displays.save("Display", PICTURES.get(kind, "html"), content)


class LastValue(DisplayHook):
    def write_output_prompt(self):
        pass

    def update_user_ns(self, result):
        self.shell.user_ns["_"] = result  # IPython would keep every value.

    def compute_format_data(self, result):
        format_as = self.shell.display_formatter.format
        data, metadata = format_as(result, include=["text/plain", "text/markdown", *PICTURES])
        if data and wants_page(data.get("text/plain", "")):
            data |= format_as(result, include=["text/html"])[0]
        return data, metadata

    def write_format_data(self, format_dict, md_dict=None):
        show(format_dict)


class Displays(DisplayPublisher):
    def publish(self, data, *args, **kwargs):
        show(data)

    def clear_output(self, wait=False):
        pass


class Shell(InteractiveShell):
    def system(self, cmd):
        """IPython's own needs a terminal, or else warns against `!pip`, which is right here."""
        self.user_ns["_exit_code"] = subprocess.call(self.var_expand(cmd, depth=1), shell=True, executable=SHELL)

    def ask_exit(self):
        raise SystemExit

    def enable_matplotlib(self, gui=None):
        return None, None  # `%matplotlib inline`: figures are saved anyway.

    def showtraceback(self, *args, **kwargs):
        if not isinstance(sys.exception(), SystemExit):
            super().showtraceback(*args, **kwargs)


class OwnModules:
    """Makes `import` read the work folder's modules again once any has changed, as a new script would."""

    def __init__(self):
        self.times = {}
        self.checked = set(sys.modules)
        self.cell_began = 0

    def note_new(self):
        for name in sys.modules.keys() - self.checked:
            self.checked.add(name)
            path = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(path, str) and path.startswith(f"{WORK}/") and "-packages/" not in path:
                changed = changed_at(path)
                # A file that this cell has written may have been imported before that.
                self.times[name] = path, changed if changed and changed < self.cell_began else "unknown"

    def forget_if_changed(self):
        self.cell_began = time.time_ns() - 10_000_000  # file times lag the clock by up to a tick
        if any(changed_at(path) != noted for path, noted in self.times.values()):
            for name in self.times:
                sys.modules.pop(name, None)
                self.checked.discard(name)
            self.times = {}
        importlib.invalidate_caches()  # pip may have installed something.


def changed_at(path):
    return os.stat(path).st_ctime_ns if os.path.exists(path) else None


def make_shell():
    config = Config({"HistoryManager": {"enabled": False}})
    shell = Shell.instance(
        config=config, displayhook_class=LastValue, display_pub_class=Displays, colors="nocolor", xmode="Plain"
    )
    shell.display_formatter.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", figure_as_png)
    return shell


def figure_as_png(figure):
    figure.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
    return picture.getvalue()


def run(shell, code, name, displays):
    """Gives the exit code and the error."""
    os.environ.pop("TERTULIA_DISPLAYS", None)
    if displays:
        os.environ["TERTULIA_DISPLAYS"] = displays
    sys.argv = [name or "cell.py"]
    shell.user_ns["__file__"] = os.path.join(WORK, sys.argv[0])
    if (folder := os.path.dirname(shell.user_ns["__file__"])) not in sys.path:
        sys.path.insert(0, folder)
    sys.stdout, sys.stderr = STREAMS  # An earlier cell may have failed while it had them redirected.
    result = shell.run_cell(code, store_history=True)
    if plots := sys.modules.get("tertulia_plots"):
        plots.end_cell()
    error = result.error_before_exec or result.error_in_exec
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return int(error.code or 0), f"SystemExit: {error.code}"
        print(error.code)
    return (0, "") if error is None else (1, f"{type(error).__name__}: {error}"[:2000])


def main():
    channel, pid = socket.socket(fileno=int(sys.argv[1])), os.getpid()
    channel.set_inheritable(False)
    shell, own_modules = make_shell(), OwnModules()
    sys.path[0] = WORK
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel.sendall(b"\n")
    for line in channel.makefile("rb"):
        own_modules.forget_if_changed()
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            reply = run(shell, **json.loads(line))
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            reply = 1, "KeyboardInterrupt"
        if os.getpid() != pid:  # The cell forked.
            os._exit(reply[0])
        own_modules.note_new()
        channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
