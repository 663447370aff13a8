"""git in the user's repository: truthful, read-only, and without its tokens."""

import os
import subprocess
from pathlib import Path

import pytest

from tertulia.sandbox import kernels
from tertulia.sandbox.scripts import execute_code

REPORT = "git status --porcelain; git diff; git log --format=%s; git branch --show-current"


def host(script, cwd="repo"):
    return subprocess.check_output(["sh", "-ec", script], cwd=cwd, text=True, stderr=subprocess.STDOUT)


def sh(code, work_dir="repo", **options):
    return execute_code(code, lang="sh", work_dir=work_dir, **options)[:2]


@pytest.fixture(autouse=True)
def repo(project, monkeypatch, tmp_path):
    settings = f"[user]\nname = A\nemail = a@example.com\n[core]\nexcludesFile = {tmp_path}/ignore\n"
    (tmp_path / "gitconfig").write_text(settings)
    (tmp_path / "ignore").write_text("*.swp\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    os.makedirs("repo/tests")
    host(
        "git init -qb main; git remote add origin https://me:CANARY@example.com/a.git; echo .env > .gitignore;"
        "echo A= > .env.example; echo fixture > tests/server.pem; echo committed > live.key;"
        "echo 1 > a.py; echo 1 > b.py;"
        "git add .; git commit -qm first; git gc -q; echo 2 > a.py; git commit -qam second;"
        "echo A=CANARY > .env; echo 3 > a.py; echo 2 > b.py; git add b.py; touch new.txt a.swp;"
        "mkdir .tertulia; echo '*' > .tertulia/.gitignore"
    )
    return project / "repo"


@pytest.mark.parametrize("sandbox", [{}, {"read": ["repo/.git"]}])
def test_git_reports_what_it_reports_outside(backend, sandbox):
    assert sh(REPORT, sandbox=sandbox) == (0, host(REPORT))
    assert sh(f"echo 4 > a.py; rm tests/server.pem; {REPORT}", sandbox=sandbox) == (0, host(REPORT))
    host("git add .; git commit -qm third; git switch -qc other")
    assert sh(REPORT, sandbox=sandbox) == (0, host(REPORT))
    assert "CANARY" not in sh(f"grep -rs CANAR[Y] . {os.path.abspath('repo')}; git config -l", sandbox=sandbox)[1]


def test_samples_are_shown_until_they_are_filled_in(backend):
    output = sh("cat .env.example tests/server.pem live.key")[1]
    assert output.startswith("A=\nfixture\n") and "committed" not in output
    sh("echo B= >> .env.example")
    assert sh(f"cat .env.example; {REPORT}") == (0, "A=\nB=\n" + host(REPORT))
    host("echo A=CANARY > .env.example")
    output = sh("cat .env.example; git diff; git status --short")[1]
    assert "CANARY" not in output and ".env.example is hidden, so git leaves its changes out" in output


def test_code_changes_nothing_that_git_runs_outside(backend):
    host("mkdir .husky; echo true > .husky/pre-commit; git config core.hooksPath .husky")
    state = "find .git .husky -type f | sort | xargs cksum"
    before = host(state)
    sh("echo x > .git/hooks/pre-commit; echo x > .husky/pre-commit; git config core.fsmonitor x")
    sh("mv .git b; rm -rf .git")
    status, output = sh("git -c user.name=B -c user.email=b@example.com commit -am third")
    assert status and "leave the commit to the user" in output and host(state) == before


def test_a_running_kernel_sees_the_users_commits(backend):
    try:
        execute_code("n = 1", work_dir="repo", keep_variables=True)
        host("git commit -qam third; git config core.fileMode true")
        output = execute_code("!git log -1 --format=%s; cat .git/config\nn", work_dir="repo", keep_variables=True)[1]
        assert output.startswith("third\n") and output.endswith("1\n") and "CANARY" not in output
    finally:
        kernels.end_in("repo")


def test_a_linked_worktree_works_but_a_planted_pointer_opens_nothing(backend, repo):
    host("git worktree add -q ../linked; echo 5 > ../linked/a.py; mkdir ../planted")
    assert sh(REPORT, "linked") == (0, host(REPORT, "linked"))
    for target in (repo / ".git", repo / ".git/worktrees/linked"):
        Path("planted/.git").write_text(f"gitdir: {target}\n")
        assert "second" not in sh("git log", "planted")[1]


def test_a_submodule_does_not_break_status(backend):
    host("git init -q ../part; cd ../part; git commit -q --allow-empty -m part")
    host("git -c protocol.file.allow=always submodule -q add $PWD/../part; git commit -qm part")
    assert sh("git status --porcelain") == (0, host("git status --porcelain"))


def test_a_repository_under_read(backend, repo):
    status, output = sh(f"cd {repo}; {REPORT}; ! grep -s CANAR[Y] .git/config", "coding", sandbox={"read": ["repo"]})
    if backend == "bubblewrap":
        assert (status, output) == (0, host(REPORT))
    else:
        assert "CANARY" not in output and "cannot mask its config" in output


def test_a_history_that_holds_the_programs_key_stays_hidden(backend, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "CANARY-0123456789")
    host("echo $SERVICE_API_KEY > .env; git add -f .env; git commit -qm oops")
    output = sh("git show HEAD:.env")[1]
    assert "CANARY" not in output and "its history has .env" in output
