"""The dict form, the executors and the choice of backend."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from autogen.code_utils import create_virtual_env
from support import join_threads

from autogen import code_utils
from tertulia.errors import SandboxError
from tertulia.sandbox import (
    Alias,
    CodeBlock,
    CodeExecutor,
    CodeExecutorFactory,
    DockerCommandLineCodeExecutor,
    FunctionWithRequirements,
    ImportFromModule,
    LocalCommandLineCodeExecutor,
    describe,
    with_requirements,
)
from tertulia.sandbox.folders import forced_work_dir, watch_files
from tertulia.sandbox.scripts import check_config, execute_code


def run(executor, *blocks):
    return executor.execute_code_blocks([CodeBlock(code=code, language=language) for language, code in blocks])


def is_alive(process):
    """It may vanish at any moment, or stay a zombie where nothing reaps orphans."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_dict_form_keeps_both_streams_and_no_script():
    code = "import sys; sys.stdout.buffer.write(b'out \\xff\\n'); sys.exit('err')"
    assert execute_code(code, lang="Python3") == (1, "out \ufffd\nerr\n", None)
    assert execute_code("echo yyyy-mm-dd; exit 3", lang="bash") == (3, "yyyy-mm-dd\n", None)
    assert execute_code("sleep 60", lang="sh", timeout=0.1) == (1, "Timeout", None)
    assert execute_code("x", lang="cobol") == (1, "unknown language cobol", None)
    assert os.listdir("coding") == [".tertulia-env"]


def test_named_files_stay_in_the_folder(project):
    assert execute_code("print(1)", filename="-a/b.py")[:2] == execute_code(filename="-a/b.py")[:2] == (0, "1\n")
    for name in ("../out.py", str(project / "out.py"), ".", "a\0", ".git/hooks/pre-commit", "-a", "x" * 300):
        assert execute_code("print(1)", filename=name)[0] == 1
    assert os.listdir() == ["coding"] and sorted(os.listdir("coding")) == ["-a", ".tertulia-env"]


def test_the_home_folder_is_no_work_folder(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    for folder in ("~", "..", "/"):
        status, output, _ = execute_code("print(1)", work_dir=folder)
        assert status == 1 and "home folder" in output


def test_output_is_bounded():
    output = execute_code("print('HEAD' + 'x' * 3_000_000 + 'TAIL')")[1]
    assert output.startswith("HEAD") and output.endswith("TAIL\n") and len(output) < 21_000
    assert execute_code("print('é' * 9_999)")[1] == "é" * 9_999 + "\n"
    assert "printed over" in execute_code("yes", lang="sh")[1]


def test_watchers_learn_what_was_made_or_changed(project):
    execute_code("touch same changed", lang="sh")
    with watch_files() as files:
        execute_code("mkdir d; echo x > d/new; echo x > changed; touch brief", lang="sh")
        run(LocalCommandLineCodeExecutor(), ("sh", "rm brief; echo y > changed"))
    assert files == [project / "coding/changed", project / "coding/d/new"]


def test_show_saves_each_figure(backend):
    code = "import matplotlib.pyplot as plt\nfor _ in 'ab':\n    plt.plot([1, 2]); plt.show()"
    with watch_files() as files:
        status, output, _ = execute_code(code)
    assert status == 0 and output.endswith("Figure saved to figure_1.png\nFigure saved to figure_2.png\n"), output
    assert [file.read_bytes()[:4] for file in files] == [b"\x89PNG"] * 2


def test_many_runs_at_once_leak_nothing(backend):
    execute_code("pass", work_dir="warm")
    join_threads("tertulia-bytecode")
    before = psutil.Process().num_fds()
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(execute_code, ["print(1)"] * 12)) == {(0, "1\n", None)}
    join_threads("tertulia-bytecode")
    assert psutil.Process().num_fds() <= before


def test_packages_without_bytecode_are_compiled_once_and_not_by_the_code(backend, project, monkeypatch):
    (packages := project / "site-packages").mkdir()
    (packages / "noisy.py").write_text("value = 1 is 1  # warns only when it is compiled")
    monkeypatch.setattr("tertulia.sandbox.environment.site_folders", lambda: (str(packages),))
    plant = "import os; open(os.environ['TERTULIA_BYTECODE'] + '/planted', 'w')"
    assert "SyntaxWarning" in execute_code("import noisy")[1] and execute_code(plant)[0] == 1
    join_threads("tertulia-bytecode")
    assert execute_code("import noisy", work_dir="other")[:2] == (0, "") and os.listdir(packages) == ["noisy.py"]


def test_cancelling_stops_the_code(monkeypatch):
    monkeypatch.setattr("tertulia._bridge.cancelled", Path("coding/began").exists)
    assert execute_code("touch began; sleep 60", lang="sh")[:2] == (1, "\nCancelled")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_code_dies_with_the_program(backend, how):
    code = "import signal; signal.signal(2, signal.default_int_handler)\n"
    code += "from tertulia.sandbox.scripts import execute_code as x; x('setsid sleep 60 & >began; wait', lang='sh')"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as program:
        while not Path("coding/began").exists():
            assert program.poll() is None
            time.sleep(0.01)
        tree = psutil.Process(program.pid).children(recursive=True)
        program.send_signal(how)
    while any(map(is_alive, tree)):
        time.sleep(0.01)
    assert len(tree) >= 3


def test_the_host_is_used_only_when_asked_and_gets_no_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "CANARY")
    Path("notes").write_text("open")
    assert execute_code("cat ../notes; echo $OPENAI_API_KEY", lang="sh", sandbox=False)[:2] == (0, "open\n")


@pytest.mark.parametrize(
    ("config", "word"),
    [
        ({"workdir": "x"}, "workdir"),
        ({"work_dir": 3}, "work_dir"),
        ({"timeout": "9"}, "timeout"),
        ({"use_docker": 3}, "use_docker"),
        ({"sandbox": "off"}, "sandbox"),
        ({"sandbox": {"net": False}}, "network"),
        ({"sandbox": {"network": "false"}}, "host:8080"),
        ({"sandbox": {"env": {"A": "b"}}}, "variable names"),
        ({"sandbox": {"memory": "1G"}}, "memory"),
    ],
)
def test_bad_settings_are_named(config, word):
    with pytest.raises(ValueError, match=word):
        check_config(config)


def test_bad_variables_are_named(monkeypatch):
    monkeypatch.setenv("TERTULIA_SANDBOX", "host")
    with pytest.raises(SandboxError, match="TERTULIA_SANDBOX"):
        execute_code("pass")
    monkeypatch.setenv("AUTOGEN_USE_DOCKER", "perhaps")
    with pytest.raises(ValueError, match="AUTOGEN_USE_DOCKER"):
        check_config({})


def test_the_executor_follows_the_classic_contract(project, began):
    executor = LocalCommandLineCodeExecutor()
    assert isinstance(executor, CodeExecutor) and not Path("coding").exists()
    result = run(executor, ("SH", "# add input/output\necho out; echo err >&2"), ("rust", "x"), ("sh", "echo no"))
    assert (result.exit_code, result.output) == (1, "err\nout\n\nunknown language rust")
    assert Path(result.code_file).name.startswith("tmp_code_") and Path(result.code_file).exists()
    assert run(executor, ("html", "<!-- a.html -->")).output == f"Code saved to {project}/coding/a.html\n"
    assert run(executor, ("python", "# filename: ../a.py")).output == "Filename is not in the workspace"
    result = run(LocalCommandLineCodeExecutor(timeout=1), ("sh", "echo began; touch began; sleep 60"))
    assert (result.exit_code, result.output) == (124, "began\n\nTimeout")
    saver = LocalCommandLineCodeExecutor(execution_policies={"python": False})
    assert run(saver, ("py", "print(1)")).output.startswith("Code saved to")


@with_requirements(global_imports=[Alias("math", "m"), ImportFromModule("os", [Alias("sep", "slash")])])
def root(number: float) -> Path:
    """The square root."""
    return f"{m.sqrt(number)}{slash}"  # noqa: F821


def test_functions_reach_every_folder_and_the_prompt():
    double = FunctionWithRequirements.from_str("def double(x):\n    return 2 * x")
    executor = LocalCommandLineCodeExecutor(functions=[root, double], functions_module="kit")
    prompt = executor.format_functions_for_prompt()
    assert 'def root(number: float) -> Path:\n    """The square root."""\n    ...' in prompt and "kit" in prompt
    for folder in "ab":
        with forced_work_dir(folder), watch_files() as files:
            assert run(executor, ("python", "from kit import *; print(root(double(2)))")).output == "2.0/\n"
        assert files == [] and Path(folder, "kit.py").exists()
    broken = FunctionWithRequirements.from_str("def f(): ...", global_imports=["not_a_module"])
    with pytest.raises(ValueError, match="not_a_module"):
        run(LocalCommandLineCodeExecutor(functions=[broken]))


def test_a_given_virtual_environment_is_used(backend, project):
    executor = LocalCommandLineCodeExecutor(virtual_env_context=create_virtual_env("env", with_pip=False))
    assert run(executor, ("python", "import sys; print(sys.prefix)")).output == f"{project}/env\n"


def test_the_factory_applies_the_sandbox_setting():
    Path("notes").write_text("open")
    shared, read = LocalCommandLineCodeExecutor(), ("sh", "cat ../notes")
    assert CodeExecutorFactory.create({"executor": shared}) is shared
    for config in ({"executor": shared}, {"executor": "commandline-local", "commandline-local": {"timeout": 9}}):
        assert run(CodeExecutorFactory.create(config | {"sandbox": {"read": ["notes"]}}), read).output == "open"
    assert run(shared, read).exit_code == 1
    with pytest.raises(ValueError, match="abacus"):
        CodeExecutorFactory.create({"executor": "abacus"})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a shell script ahead of a real program."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("TERTULIA_SANDBOX", raising=False)

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


def test_a_backend_that_does_not_start_is_passed_over_and_never_for_the_host(install, monkeypatch):
    install("bwrap", "echo no namespaces here >&2; exit 1")
    assert describe().startswith("landlock") and "no namespaces here" in describe()
    monkeypatch.setenv("TERTULIA_SANDBOX", "bubblewrap")
    with pytest.raises(SandboxError, match="no namespaces here"):
        execute_code("open('ran', 'w')")
    assert not Path("coding").exists()


def test_without_a_daemon_another_backend_stands_in_unless_an_image_is_named(install):
    install("docker", "echo no daemon >&2; exit 1")
    assert execute_code("print(1)", use_docker=True) == (0, "1\n", None)
    with DockerCommandLineCodeExecutor() as executor:
        assert run(executor, ("python", "print(1)")).output == "1\n"
    with pytest.raises(SandboxError, match="no daemon"):
        execute_code("print(1)", use_docker="my/image")


def test_classic_helpers_tell_what_the_sandbox_will_do(install, monkeypatch):
    install("docker", "echo no daemon >&2; exit 1")
    assert not code_utils.is_docker_running() and code_utils.decide_use_docker(None) is False
    monkeypatch.setenv("AUTOGEN_USE_DOCKER", "yes")
    assert code_utils.decide_use_docker(None) is True and code_utils.decide_use_docker(False) is False
    code_utils.check_can_use_docker_or_throw(True)
    with pytest.raises(RuntimeError, match="no daemon"):
        code_utils.check_can_use_docker_or_throw("my/image")


def test_what_the_docker_client_is_asked(install, project):
    """Checks our side only: no container runs here."""
    install("docker", f'echo "$@" >> {project}/asked; case "$*" in *absent) exit 1;; esac')
    Path(".env").touch()
    assert execute_code("print(1)", work_dir=".", use_docker=["absent", "present"]) == (0, "", "present")
    *_, started, removed = Path("asked").read_text().splitlines()
    assert "--network=none" in started and '"source=/dev/null","target=/workspace/.env","readonly"' in started
    assert " -- present python ./tmp_code_" in started and removed == f"rm --force {started.split()[2]}"
