"""What the user's own files change: what may be replaced, what is hidden, and the network."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tertulia import UserProxyAgent, events
from tertulia.sandbox import CodeBlock, LocalCommandLineCodeExecutor
from tertulia.sandbox.attachments import attach
from tertulia.sandbox.folders import forced_work_dir, watch_files
from tertulia.sandbox.scripts import execute_code

WHOLE = "def add(a, b):\n    return a + b\n"


def write(name, text="x"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def sh(code, **options):
    return execute_code(code, lang="sh", **options)[:2]


@pytest.fixture(params=["dict", "executor"])
def run(request):
    """Run (language, code) pairs in ./coding, and give the output."""

    def in_dict_form(*blocks):
        return UserProxyAgent("user", code_execution_config={}).execute_code_blocks(list(blocks))[1].strip()

    def by_executor(*blocks):
        blocks = [CodeBlock(code, language) for language, code in blocks]
        return LocalCommandLineCodeExecutor().execute_code_blocks(blocks).output.strip()

    return in_dict_form if request.param == "dict" else by_executor


def test_only_an_explicit_name_replaces_the_users_file_and_the_old_content_is_kept(run):
    calc = write("coding/calc.py", WHOLE)
    calc.chmod(0o755)
    assert "left as it is" in run(("python", "# calc.py\nx = 1")) and calc.read_text() == WHOLE
    old_version = run(("python", "# filename: calc.py\nx = 2")).split()[-1]
    assert calc.read_text() == "x = 2\n" and Path("coding", old_version).read_text() == WHOLE
    run(("python", "# calc.py\nx = 3"))
    assert calc.read_text() == "x = 2\n" and os.access(calc, os.X_OK)


def test_a_file_that_code_made_is_codes_until_the_user_edits_it(run):
    for number in "12":
        assert run(("python", f"# own.py\nprint({number})")) == number
    assert Path("coding/own.py").read_text().endswith("print(2)")
    write("coding/own.py", WHOLE)
    run(("python", "# own.py\nprint(3)"))
    assert Path("coding/own.py").read_text() == WHOLE


def test_a_block_in_any_language_is_saved_if_it_names_its_file(run):
    blocks = (
        ("json", '// filename: a/b.json\n{"n": 1}'),
        ("rust", "// main.rs\nfn main() {}"),
        ("sh", "cat a/* main.rs"),
    )
    assert run(*blocks).endswith('{"n": 1}\nfn main() {}')


def test_errors_name_the_blocks_own_file(run):
    assert 'a/main.py", line 2' in run(("python", "# filename: a/main.py\n1 / 0"))
    assert os.listdir("coding/a") == ["main.py"]


@pytest.mark.parametrize("then", [[], [("sh", "python main.py")]])
def test_chats_that_share_a_folder_run_their_own_script(run, then):
    with ThreadPoolExecutor(6) as pool:
        outputs = pool.map(lambda n: run(("python", f"# filename: main.py\nprint({n})"), *then), range(6))
    assert [set(output.split()) for output in outputs] == [{str(n)} for n in range(6)]
    run(("python", "# main.py\npass"))  # None of them was taken for the user.
    assert Path("coding/main.py").read_text().endswith("pass")


def test_what_code_made_is_not_hidden_whatever_its_name(backend, project):
    with watch_files() as files:
        assert sh("git init -q . && echo A= > .env.example && mkdir .pytest_cache && touch .pytest_cache/v")[0] == 0
    assert files == [project / "coding/.env.example"]
    assert sh("git add .env.example && git diff --cached --name-only && cat .env.example") == (0, ".env.example\nA=\n")
    write("coding/.env.example", "A=CANARY")
    assert "CANARY" not in sh("cat .env.example")[1]


def test_an_attached_file_that_lies_in_the_folder_cannot_be_changed(backend):
    attach(original := write("coding/sales.csv", "1"))
    assert sh("cat sales.csv; echo 2 > sales.csv; rm sales.csv; echo 3 > made")[1].startswith("1")
    assert original.read_text() == "1" and Path("coding/made").read_text() == "3\n"


def test_changes_beside_a_hidden_file_all_arrive(backend):
    for name in (".env", "gone", "old/a", "becomes_folder", "kept"):
        write(f"coding/{name}")
    script = (
        "rm gone becomes_folder; mv old new; mkdir becomes_folder empty; echo y > becomes_folder/b; ln -s kept link"
    )
    assert sh(f"{script}; chmod +x kept; pwd") == (0, f"{Path('coding').absolute()}\n")
    found = {str(path.relative_to("coding")) for path in Path("coding").rglob("*") if ".tertulia-env" not in str(path)}
    assert found == {".env", "new", "new/a", "becomes_folder", "becomes_folder/b", "empty", "link", "kept"}
    assert os.access("coding/kept", os.X_OK) and os.readlink("coding/link") == "kept"
    write("coding/kept", "edited")
    shutil.rmtree("coding/new")
    assert sh("cat link; test ! -e new") == (0, "edited")


class TestNetwork:
    @pytest.fixture
    def site(self, serve, monkeypatch):
        monkeypatch.setattr("tertulia.addresses.is_public", lambda address: address == "127.0.0.2")
        return serve({"/": b"page"}, host="127.0.0.2")

    @pytest.fixture
    def fetch(self, site, serve, monkeypatch):
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{serve({'/': b'index'}).address}/")
        code = "import os, urllib.request as u\n"
        code += "for url in os.environ['PIP_INDEX_URL'], 'http://{}/': print(u.urlopen(url).read())"
        return lambda **options: execute_code(code.format(site.address), **options)[1]

    @pytest.mark.parametrize("how", ["attached", "read", "in the folder", "uploaded"])
    def test_a_file_of_the_users_leaves_only_the_index(self, fetch, site, how):
        sh("echo made > made.csv")
        assert "b'page'" in fetch()
        sandbox, heard = {"read": ["sales.csv"]} if how == "read" else {}, []
        write("coding/sales.csv" if how == "in the folder" else "sales.csv")
        attach(["sales.csv"] if how == "attached" else [])
        with (
            events.subscribe(heard.append),
            forced_work_dir("coding", attached=["sales.csv"] if how == "uploaded" else None),
        ):
            output = fetch(sandbox=sandbox)
        assert "b'index'" in output and "sales.csv" in output and '"network": True' in output and len(site.seen) == 1
        assert "sales.csv" in heard[0].text
        for network in (True, [site.address]):
            assert "b'page'" in fetch(sandbox=sandbox | {"network": network})

    def test_code_cannot_reopen_it_by_passing_the_file_off_as_its_own(self, backend, fetch, site):
        write("coding/sales.csv")
        sh("cp sales.csv mine.csv; rm -rf sales.csv .tertulia-env")
        assert "sales.csv" in fetch() and site.seen == []
        shutil.rmtree("coding")
        assert "b'page'" in fetch()

    def test_a_hidden_file_does_not_close_it(self, backend, fetch):
        write("coding/.env")
        assert "b'page'" in fetch()


class TestFolderCap:
    CAP = 2 << 20

    def size(self):
        return sum(path.lstat().st_size for path in Path("mine").rglob("*") if not path.is_symlink())

    @pytest.mark.parametrize(
        "code",
        [
            "yes > big",
            "for n in $(seq 9); do head -c 500000 /dev/zero > part$n; done",
            "while :; do n=$((n+1)); : > empty$n; done",
            "for n in $(seq 9); do head -c 500000 /dev/zero > .tertulia-env/part$n; done",
            "yes >> kept",
        ],
    )
    def test_code_cannot_fill_the_disk(self, backend, code):
        with forced_work_dir("mine", attached=[], max_bytes=self.CAP):
            sh("echo kept > kept")
            status, output = sh(code)
            assert status == 1 and f"{self.CAP:,} bytes" in output and self.size() <= self.CAP
            assert sh("cat kept") == (0, "kept\n")

    def test_temporary_files_count_too_and_a_full_folder_can_be_tidied(self):
        write("mine/upload", "x" * 2 * self.CAP)
        with forced_work_dir("mine", attached=["upload"], max_bytes=self.CAP):
            assert "temporary" in sh("for n in 1 2 3; do head -c 1000000 upload > $TMPDIR/$n; done; sleep 60")[1]
            assert sh("rm upload") == (0, "")
