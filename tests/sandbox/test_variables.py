"""keep_variables, and the Jupyter executors over it."""

import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support import said

from tertulia import AssistantAgent, UserProxyAgent
from tertulia.classic.jupyter import JupyterCodeExecutor, JupyterConnectionInfo, LocalJupyterServer
from tertulia.sandbox import CodeBlock, kernels
from tertulia.sandbox.attachments import attach
from tertulia.sandbox.folders import forced_work_dir, watch_files

GONE = "variables and imports are gone, but files are not"


@pytest.fixture(autouse=True)
def no_kernel_is_left(project):
    yield
    for folder in (project, *project.iterdir()):
        kernels.end_in(folder)


def runner(**config):
    return UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"keep_variables": True, **config})


def cell(agent, code, language="python"):
    status, output = agent.execute_code_blocks([(language, code)])
    return status, output.strip()


def fenced(code):
    return f"```python\n{code}\n```"


def wait_until(condition):
    while not (found := condition()):
        time.sleep(0.02)
    return found


def test_cells_behave_as_in_a_notebook(backend):
    user = runner()
    assert cell(user, "import asyncio, sys\nn = 6") == (0, "")
    assert cell(user, "print('a')\n!cd .; echo {n}\nawait asyncio.sleep(0)\nn * 7") == (0, "a\n6\n42")
    status, output = cell(user, "n += 1\nn / 0")
    assert status == 1 and "n / 0" in output and output.endswith("ZeroDivisionError: division by zero")
    assert "\x1b" not in output
    assert [cell(user, code)[0] for code in ("sys.exit(3)", "exit()", "input()", "def f(:")] == [3, 0, 1, 1]
    assert cell(user, "echo shell", "sh") == (0, "shell")
    cell(user, "sys.stdout = open('log', 'w'); 1 / 0")
    assert cell(user, "%matplotlib inline\nn") == (0, "7")
    assert cell(runner(), "n")[0] == 1


def test_variables_are_kept_on_the_host_too():
    user = runner(sandbox=False)
    assert [cell(user, code)[1] for code in ("n = 6", "n * 7")] == ["", "42"]


def test_a_kernel_is_confined_like_a_script(backend, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "CANARY")
    Path("notes").write_text("CANARY")
    user = runner()
    assert "CANARY" not in cell(user, "n = 1\n!env; cat ../notes; echo x > ../notes")[1]
    assert Path("notes").read_text() == "CANARY"
    Path("coding/.env").write_text("CANARY")
    output = cell(user, "!cat .env")[1]
    assert "CANARY" not in output and GONE in output
    Path("new").write_text("CANARY")
    os.replace("new", "coding/.env")  # as an editor saves it
    assert "CANARY" not in cell(user, "!cat .env")[1]


def test_a_timeout_keeps_the_variables_unless_the_cell_ignores_it(backend, monkeypatch, began):
    monkeypatch.setattr("tertulia.sandbox.kernel._SECONDS_TO_YIELD", 30)
    user = runner(timeout=1)
    status, output = cell(user, "import signal, time\nn = 1\nprint('began')\nopen('began', 'w')\ntime.sleep(60)")
    assert status == 1 and "began" in output and output.endswith("variables are kept.\nTimeout")
    began.unlink()
    assert cell(user, "n") == (0, "1")
    monkeypatch.setattr("tertulia.sandbox.kernel._SECONDS_TO_YIELD", 0.1)
    assert GONE in cell(user, "signal.signal(signal.SIGINT, signal.SIG_IGN); open('began', 'w'); time.sleep(60)")[1]
    assert not kernels.running_in("coding")


def test_ctrl_c_interrupts_the_cell_and_keeps_the_variables(monkeypatch):
    def press_once_it_has_begun():
        if Path("coding/began").exists():
            os.remove("coding/began")
            raise KeyboardInterrupt

    user = runner()
    monkeypatch.setattr("tertulia.sandbox.kernel._SECONDS_TO_YIELD", 30)
    monkeypatch.setattr("tertulia._bridge.cancelled", press_once_it_has_begun)
    with pytest.raises(KeyboardInterrupt):
        cell(user, "import time; n = 1; open('began', 'w'); time.sleep(60)")
    assert cell(user, "n") == (0, "1")


@pytest.mark.parametrize(("code", "reason"), [("import os; os._exit(4)", ""), ("x = b'x' * (400 << 20)", '"memory"')])
def test_the_model_is_told_when_python_ends(code, reason):
    user = runner(sandbox={"memory": 300})
    status, output = cell(user, f"open('kept', 'w').close()\n{code}")
    assert status and GONE in output and reason in output
    assert cell(user, "open('kept').read()") == (0, "''")


def test_displays_become_files_and_tables_stay_text(project):
    user = runner()
    with watch_files() as files:
        cell(user, "import matplotlib.pyplot as plt\nplt.plot([1, 2]);")
        assert cell(user, "plt.plot([2, 1]); print(len(plt.gca().lines)); plt.savefig('own.png')") == (0, "1")
        table = "class Table:\n    __repr__ = lambda _: 'a | b'\n    _repr_html_ = lambda _: '<table/>'\nTable()"
        assert cell(user, table) == (0, "a | b")
        cell(user, "from IPython.display import HTML, Image, display\ndisplay(Image('own.png')); HTML('<b>x</b>')")
    assert [file.name for file in files] == ["figure_1.png", "own.png", "display_1.html", "display_1.png"]
    assert files[1].read_bytes() == files[3].read_bytes() and files[2].read_text() == "<b>x</b>"


def test_a_module_that_was_edited_is_imported_anew():
    user = runner()
    for value in "12":
        cell(user, f"echo 'VALUE = {value}' > calc.py", "sh")
        assert cell(user, "from calc import VALUE; VALUE") == (0, value)


def test_nothing_runs_between_cells_and_all_ends_with_the_agent(backend):
    user, mark = runner(), f"61.{os.getpid()}"
    with ThreadPoolExecutor(1) as pool:  # The kernel outlives the thread that asked for it.
        pool.submit(cell, user, f"import subprocess; child = subprocess.Popen(['setsid', 'sleep', '{mark}'])").result()
    assert cell(user, "child.poll()") == (0, "")
    (child,) = wait_until(lambda: [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())])
    wait_until(lambda: child.status() == psutil.STATUS_STOPPED)
    del user
    gc.collect()
    wait_until(lambda: not child.is_running())


def test_an_attachment_closes_the_network_of_a_running_kernel(backend, serve, monkeypatch):
    monkeypatch.setattr("tertulia.addresses.is_public", lambda address: address == "127.0.0.2")
    site, user = serve({"/": b"page"}, host="127.0.0.2"), runner()
    assert (
        cell(user, f"import urllib.request as u\nget = lambda: u.urlopen('http://{site.address}/').read()\nget()")[0]
        == 0
    )
    Path("sales.csv").write_text("1")
    attach("sales.csv")
    status, output = cell(user, "get()")
    assert status == 1 and "403" in output and "sales.csv" in output and len(site.seen) == 1


def test_a_chat_keeps_its_variables_and_a_new_chat_starts_clean(server, call):
    user = runner()
    replies = fenced("n = 6"), "TERMINATE", fenced("n * 7"), "TERMINATE", fenced("n"), "TERMINATE"
    agent = AssistantAgent("bot", llm_config=server.model("m", *replies))
    call(user.initiate_chat, agent, message="one")
    assert said(call(user.initiate_chat, agent, message="two", clear_history=False))[-2].endswith("\n42\n")
    result = said(call(user.initiate_chat, agent, message="new"))[-2]
    assert "NameError" in result and GONE not in result


class TestStoredConversations:
    def run(self, folder, code, earlier_runs):
        """Each turn has new agents, as when served."""
        with forced_work_dir(folder, attached=[]), kernels.conversation(kernels.KernelOwner(), earlier_runs):
            return cell(runner(), code)[1]

    @pytest.mark.parametrize("limit", ["TERTULIA_KERNELS", "TERTULIA_KERNEL_MEMORY"])
    def test_the_longest_idle_kernel_makes_way(self, monkeypatch, limit):
        monkeypatch.setenv(limit, "1")
        self.run("ana", "n = 1", 0)
        assert self.run("ana", "n", 1) == "1"
        assert "NameError" in self.run("ben", "n", 0) and not kernels.running_in("ana")
        assert GONE in self.run("ana", "n", 2)

    def test_cells_wait_for_a_place(self, monkeypatch):
        monkeypatch.setenv("TERTULIA_KERNELS", "1")
        code = "import time; began = time.time(); time.sleep(0.2); print(began, time.time())"
        with ThreadPoolExecutor(2) as pool:
            first, second = sorted(output.split() for output in pool.map(lambda name: self.run(name, code, 0), "ab"))
        assert float(first[1]) < float(second[0])

    def test_an_idle_kernel_ends(self, monkeypatch):
        monkeypatch.setenv("TERTULIA_KERNEL_IDLE", "1")
        self.run("ana", "n = 1", 0)
        wait_until(lambda: not kernels.running_in("ana"))
        assert GONE in self.run("ana", "n", 1)

    def test_variables_that_another_worker_has_outdated_are_dropped(self):
        self.run("ana", "n = 1", 0)
        output = self.run("ana", "n", 2)
        assert GONE in output and "NameError" in output


def test_the_jupyter_executor_follows_the_classic_contract(project, tmp_path):
    (out := tmp_path / "out").mkdir()
    Path("data.txt").write_text("6")
    with LocalJupyterServer() as server:
        executor = JupyterCodeExecutor(server, output_dir=out)

        def run(*cells):
            return executor.execute_code_blocks([CodeBlock(code, "python") for code in cells])

        assert run("n = int(open('data.txt').read()); print('set')", "n * 7").output == "set\n42"
        failed = run("1 / 0", "n = 0")
        assert failed.exit_code == 1 and failed.output.startswith("ERROR: ZeroDivisionError: division by zero\n")
        shown = run("from IPython.display import HTML", "HTML(f'<b>{n}</b>')")
        assert shown.output_files == [str(out / "display_1.html")] and shown.output_files[0] in shown.output
        assert (out / "display_1.html").read_text() == "<b>6</b>"
        executor.restart()
        assert "NameError" in run("n").output
    assert not kernels.running_in(project)
    for wrong in (
        {"output_dir": "absent"},
        {"kernel_name": "ir"},
        {"jupyter_server": JupyterConnectionInfo("a", False)},
    ):
        with pytest.raises(ValueError, match=r"does not exist|no kernel|another Jupyter"):
            JupyterCodeExecutor(**{"jupyter_server": server} | wrong)
