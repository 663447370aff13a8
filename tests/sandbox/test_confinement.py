"""What code can and cannot do, on each Linux backend. test_users.py runs this file again as an ordinary user."""

import os
import select
import socket
import stat
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import psutil
import pytest

import tertulia
from tertulia import secrets
from tertulia.sandbox.folders import forced_work_dir, watch_files
from tertulia.sandbox.scripts import execute_code

pytestmark = pytest.mark.usefixtures("backend")


def sh(code, **options):
    return execute_code(code, lang="sh", **options)[:2]


def py(code, **options):
    return execute_code(code, **options)[:2]


def attempts(*statements, **options):
    """The statements that succeeded."""
    status, output = py(
        f"import os, socket\nfor line in {statements!r}:\n"
        "    try: exec(line); print('OK', line)\n    except OSError: pass",
        **options,
    )
    assert status == 0, output
    return [line[3:] for line in output.splitlines() if line.startswith("OK ")]


def canary(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("CANARY")
    return Path(path).absolute()


def test_ordinary_work_succeeds():
    assert py("import psutil, asyncio, tempfile; asyncio.run(asyncio.sleep(0)); tempfile.mkdtemp()") == (0, "")
    script = "set -e; echo 'echo hi' > a; chmod +x a; touch -d 2001-02-03 a; mkdir d; mv a d; cp d/a ~/b; ~/b"
    script += "; tar cf ~/d.tar d; tar xf ~/d.tar"
    assert sh(script + "; sleep 9 & kill $!; yes | head -1") == (0, "hi\ny\n")
    assert Path("coding/d/a").stat().st_mtime < 1e9


def test_files_outside_are_neither_read_nor_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for path in (canary("notes.txt"), canary(tmp_path / "home/diary"), canary(tmp_path / "elsewhere")):
        before = path.stat()
        calls = "open({!r}).read()", "os.chmod({!r}, 0o777)", "os.utime({!r}, (1, 1))", "os.truncate({!r}, 0)"
        calls += "os.link({!r}, 'hard')", "os.setxattr({!r}, 'user.a', b'')", "os.remove({!r})"
        assert attempts(*(call.format(str(path)) for call in calls)) == []
        sh(f"ln -sf {path} soft; chmod 777 soft; echo x > soft; echo x > {path}.new")
        assert path.stat().st_ctime_ns == before.st_ctime_ns and not Path(f"{path}.new").exists()
    assert '"read" and "write"' in sh("cat ../notes.txt")[1]
    assert "Sandbox" not in sh("cat missing.txt")[1]


def test_settings_open_paths_and_variables(monkeypatch):
    monkeypatch.setenv("GIVEN", "yes")
    monkeypatch.setenv("SERVICE_TOKEN", "CANARY")
    assert "CANARY" not in sh("env")[1]
    data, out = canary("data/in.txt").parent, canary("out/old").parent
    canary("data/.env")
    sandbox = {"read": [data], "write": "out", "env": ["GIVEN"]}
    assert sh(f"cat {data}/in.txt; echo $GIVEN > {out}/new", sandbox=sandbox) == (0, "CANARY")
    assert (out / "new").read_text() == "yes\n"
    assert attempts(f"open('{data}/in.txt', 'a')", f"open('{data}/.env')", sandbox=sandbox) == []


@pytest.mark.parametrize("name", ["OAI_CONFIG_LIST.json", ".env.local", "a/b/tls.key", ".git/config", "conf/llm.json"])
def test_secrets_in_the_work_folder_stay_hidden(name):
    path = canary(name)
    if name == "conf/llm.json":
        secrets.hide(path)
    top = name.split("/")[0]
    status, output = sh(f"cat {name}; echo x > {name}; mv {top} node_modules; echo ran", work_dir=".")
    assert "CANARY" not in output + sh("grep -r CANAR[Y] .", work_dir=".")[1]
    assert status == 0 and "ran\n" in output and "protected" in output
    assert path.read_text() == "CANARY"


@pytest.mark.parametrize("disguise", ["chmod 0 a", "chmod 400 a", "chmod 100 a", "rm .env"])
def test_one_run_cannot_uncover_a_secret_for_the_next(disguise):
    canary("a/.env")
    Path(".env").symlink_to(canary("settings.txt"))
    sh(disguise, work_dir=".")
    output = sh("chmod 755 a; cat a/.env settings.txt", work_dir=".")[1]
    os.chmod("a", 0o755)
    assert "CANARY" not in output


def test_the_running_program_is_read_only():
    program = (
        "import helper\nfrom tertulia.sandbox.scripts import execute_code\n"
        "print(execute_code('echo x > app.py; echo x > helper.py; echo ran', lang='sh', work_dir='.')[1])\n"
        "print(execute_code('x', filename='app.py', work_dir='.')[1])"
    )
    Path("app.py").write_text(program)
    canary("helper.py").write_text("")
    output = subprocess.check_output([sys.executable, "app.py"], text=True)
    assert "ran" in output and "app.py is protected" in output
    assert Path("app.py").read_text() == program and Path("helper.py").read_text() == ""


def test_the_programs_environment_is_read_only():
    venv.create("env", symlinks=True)
    program = (
        "from tertulia.sandbox.scripts import execute_code\n"
        "print(execute_code('touch env/planted; echo ran', lang='sh', work_dir='.')[1])\n"
        "print(execute_code('python -c \"import sys; print(sys.path)\"', lang='sh')[1])"
    )
    path = os.pathsep.join(str(Path(module.__file__).parents[1]) for module in (tertulia, psutil))
    output = subprocess.check_output(
        ["env/bin/python", "-c", program], text=True, env=os.environ | {"PYTHONPATH": path}
    )
    assert "ran" in output and not Path("env/planted").exists()
    assert "/project/env/lib/" in output


def test_a_project_installed_from_the_folder_can_be_edited_unless_the_program_runs_on_it(project):
    canary("src/shop/__init__.py").write_text("price = 1")
    canary(".env")
    script = "echo price = 2 > src/shop/__init__.py; python -c 'import shop; print(shop.price)'"
    program = (
        f"from tertulia.sandbox.scripts import execute_code as x; print(x({script!r}, lang='sh', work_dir='.')[1])"
    )
    env = os.environ | {"PYTHONPATH": f"{project}/src:{os.environ.get('PYTHONPATH', '')}"}
    subprocess.run([sys.executable, "-c", f"import shop; {program}"], env=env, check=True)
    assert Path("src/shop/__init__.py").read_text() == "price = 1"
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == "2\n\n"


def test_a_conversation_sees_neither_its_neighbours_nor_the_store(project):
    store, other = canary(".tertulia/store.db"), canary(".tertulia/work/other/notes")
    with forced_work_dir(".tertulia/work/mine"):
        reads = f"open('{store}')", f"open('{other}')", "open('made', 'w')"
        assert attempts(*reads, work_dir=".") == attempts(*reads, sandbox={"read": ["."]}) == [reads[2]]
    assert (project / ".tertulia/work/mine/made").exists()


def test_planted_links_are_not_followed_from_outside():
    outside = canary("outside/file.py")
    with watch_files() as files:
        sh(f"ln -s {outside} a.py; ln -s {outside.parent} sub; ln -s {outside.parent} data; mkfifo pipe.py")
    assert files == []
    assert py("print(1)", filename="a.py") == py("print(1)", filename="pipe.py") == (0, "1\n")
    assert py("print(1)", filename="sub/file.py") == (1, "Filename is not in the workspace")
    assert "CANARY" not in sh("cat data/file.py", sandbox={"read": ["coding/data"]})[1]
    sh(f"rm -r .tertulia-env; ln -s {outside.parent} .tertulia-env")
    assert py("print(1)") == (0, "1\n")
    assert os.listdir(outside.parent) == ["file.py"] and outside.read_text() == "CANARY"


@pytest.mark.parametrize(("ending", "result"), [("", (0, "began\n")), ("touch began; sleep 60", (1, "began\nTimeout"))])
def test_no_process_outlives_a_run(began, ending, result):
    mark = f"60.{os.getpid()}"
    assert (
        sh(f"(setsid sleep {mark} &); sleep {mark} & sleep 0.05; echo began; {ending}", timeout=1 if ending else 60)
        == result
    )
    assert not [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())]


@pytest.mark.parametrize("old_kernel", [False, True])
def test_other_processes_are_out_of_reach(monkeypatch, old_kernel):
    if old_kernel:
        monkeypatch.setattr("landlockpy.abi_version", lambda: 3)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"A": "CANARY"}) as other:
        tries = f"os.kill({other.pid}, 9)", f"open('/proc/{other.pid}/environ').read()"
        tries += (f"os.setpriority(0, {other.pid}, 5)",)
        own = "import subprocess; p = subprocess.Popen(['sleep', '9']); p.kill(); assert p.wait() == -9"
        assert attempts(*tries, own) == [own]
        assert other.poll() is None


def test_limits_stop_the_run_and_name_their_setting():
    spread = "import os, time\nos.fork(); os.fork()\nheld = b'x' * (30 << 20)\ntime.sleep(30)"
    status, output = py(spread, sandbox={"memory": 100})
    assert status == 1 and '"memory"' in output
    status, output = sh("for i in $(seq 20); do sleep 30 & done; wait", sandbox={"processes": 10})
    assert status == 1 and '"processes"' in output


def test_memory_held_in_a_file_counts():
    code = "import os, time; os.posix_fallocate(os.memfd_create('x'), 0, 150 << 20); time.sleep(30)"
    status, output = py(code, sandbox={"memory": 100})
    assert status == 1 and '"memory"' in output


def test_the_keyring_is_filtered_and_no_file_becomes_setuid():
    keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
    ask_for_own_keyring = f"ctypes.CDLL(None).syscall({keyctl}, 0, -2, 1)"
    assert py(f"import ctypes; print({ask_for_own_keyring})") == (0, "-1\n")
    sh("touch a; chmod u+s a")
    assert not os.stat("coding/a").st_mode & stat.S_ISUID


def test_local_listeners_are_unreachable(tmp_path):
    name = f"tertulia-test-{os.getpid()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(f"\0{name}", family=socket.AF_UNIX) as abstract,
        socket.create_server("file.sock", family=socket.AF_UNIX) as file,
    ):
        udp.bind(("127.0.0.1", 0))
        attempts(
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect('\\0{name}')",
            "socket.socket(socket.AF_UNIX).connect('../file.sock')",
        )
        assert select.select([tcp, udp, abstract, file], [], [], 0)[0] == []


def test_the_proxy_passes_only_what_is_allowed(serve):
    allowed, private = serve({"/": b"page"}), serve({"/": b"CANARY"})
    fetch = "import urllib.request as u\nprint(u.urlopen('http://{}/').read())".format
    sandbox = {"network": [allowed.address]}
    assert py(fetch(allowed.address), sandbox=sandbox) == (0, "b'page'\n")
    status, output = py(fetch(private.address), sandbox=sandbox)
    assert status == 1 and f"\"network\": ['{private.address}']" in output
    for sandbox in (None, {"network": False}):
        status, output = py(fetch(private.address), sandbox=sandbox)
        assert status == 1 and '"network"' in output
    assert private.seen == []


def test_pip_installs_from_the_configured_index_into_this_folder_only(serve, monkeypatch):
    wheel, info = "greeter-1-py3-none-any.whl", "greeter-1.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeter.py", "def main(): print('hello')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/entry_points.txt", "[console_scripts]\ngreet = greeter:main\n")
        archive.writestr(f"{info}/RECORD", "")
    pages = {"/simple/greeter/": f'<a href="/{wheel}">{wheel}</a>'.encode(), f"/{wheel}": Path(wheel).read_bytes()}
    Path("pip.conf").write_text(f"[global]\nindex-url = http://me:CANARY@{serve(pages).address}/simple\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    status, output = sh("env; pip install -q greeter && greet")
    assert status == 0 and output.endswith("hello\n") and "CANARY" not in output, output
    assert py("import greeter; greeter.main()") == (0, "hello\n")
    assert "ModuleNotFoundError" in py("import greeter", work_dir="other")[1]
