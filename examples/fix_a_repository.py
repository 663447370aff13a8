"""A model finds out why a test fails, edits the code and runs the tests again. You review the diff and commit.

python examples/fix_a_repository.py [REPOSITORY]

Without a repository, it works on a fresh copy of fix_sample/.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tertulia import AssistantAgent, Team, UserProxyAgent
from tertulia.tools import FileTools

BRIEF = """You repair code in the user's repository.
Run the tests in an sh block. Read the files that the failure points to, and fix the cause with the smallest edit.
Do not change the tests. When they pass, say what was wrong and end with TERMINATE."""


def team(repository: str = "coding") -> Team:
    config = {"work_dir": repository}
    user = UserProxyAgent("user", human_input_mode="NEVER", max_consecutive_auto_reply=20, code_execution_config=config)
    developer = AssistantAgent("developer", BRIEF)
    FileTools(repository).register(caller=developer, executor=user)
    return Team(user, developer, stream=True)


def sample_repository() -> str:
    folder = tempfile.mkdtemp(prefix="basket-")
    shutil.copytree(Path(__file__).with_name("fix_sample"), folder, dirs_exist_ok=True)
    for command in (["init", "--quiet"], ["add", "."]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


if __name__ == "__main__":
    repository = sys.argv[1] if sys.argv[1:] else sample_repository()
    print(team(repository).ask("`python -m unittest` fails. Fix it.", silent=False).text)
    subprocess.run(["git", "--no-pager", "diff"], cwd=repository, check=True)
