"""Ways in which a user's file, or what a model meant to save, could be lost in silence."""

import subprocess
import sys
from pathlib import Path

from support import proxy

from tertulia import AssistantAgent, Team
from tertulia.testing import ScriptedModel

RESUMED_TEAM = """
from tertulia import AssistantAgent, Team, UserProxyAgent
from tertulia.testing import ScriptedModel

def team():
    model = ScriptedModel("```sh\\necho changed > sales.csv; echo ran >> runs.txt\\n```", "Done. TERMINATE")
    return Team(UserProxyAgent("user", human_input_mode="NEVER"), AssistantAgent("bot", "Help.", model.llm_config))
"""


def team(*replies, **code):
    model = ScriptedModel(*replies)
    user = proxy(code_execution_config={"work_dir": "w", **code})
    return Team(user, AssistantAgent("bot", "Help.", model.llm_config)), model


def test_a_quoted_snippet_leaves_a_file_in_a_package_tree_alone(call):
    (file := Path("w/node_modules/lib/core.py")).parent.mkdir(parents=True)
    file.write_text("whole = True\n")
    call(team("```python\n# node_modules/lib/core.py\npart = 1\n```\nShall I fix it?", "Ok.")[0].ask, "q")
    assert file.read_text() == "whole = True\n"


def test_a_second_attachment_of_the_same_name_gets_a_number(call):
    analysts, model = team("One.", "Two.")
    for year in ("2023", "2024"):
        Path(year).mkdir()
        Path(year, "sales.csv").write_text(year)
        call(analysts.ask, "Look.", files=[f"{year}/sales.csv"])
    assert [Path("w", name).read_text() for name in ("sales.csv", "sales-2.csv")] == ["2023", "2024"]
    assert "sales-2.csv" in model.requests[-1]["messages"][-1]["content"]


def test_an_attached_original_stays_unchanged_when_the_chat_is_resumed(project):
    Path("sales.csv").write_text("original")
    (project.parent / "app.py").write_text(RESUMED_TEAM)
    chat = [sys.executable, "-m", "tertulia", "chat", "--no-input"]
    for options in (["--team", "../app.py:team", "--work-dir", ".", "--file", "sales.csv"], ["--resume"]):
        subprocess.run([*chat, *options, "Clean it."], check=True, capture_output=True)
    assert (Path("sales.csv").read_text(), Path("runs.txt").read_text()) == ("original", "ran\nran\n")


def test_a_saved_document_keeps_its_own_untagged_blocks():
    document = "# Title\n\nRun:\n\n```\nmake\n```\n\n## Test\n```\nmake test\n```\nThat is all."
    team(f"```markdown\n<!-- filename: README.md -->\n{document}\n```", "Saved.")[0].ask("q")
    assert Path("w/README.md").read_text().strip() == document


def test_a_module_that_a_cell_imports_and_then_mends_is_read_again():
    first = "open('calc.py', 'w').write('n = 1')\nimport calc\nopen('calc.py', 'w').write('n = 22')"
    cells = [f"```python\n{code}\n```" for code in (first, "import calc\nprint('n is', calc.n)")]
    assert "n is 22" in team(*cells, "Done.", keep_variables=True)[0].ask("q").transcript[-2]["content"]


def test_git_tells_the_truth_about_a_package_tree_and_cannot_clean_backups_away(backend):
    Path("w/node_modules/lib").mkdir(parents=True)
    for name, text in {"calc.py": "old = 1", ".gitignore": "node_modules/", "node_modules/lib/a.js": ""}.items():
        Path("w", name).write_text(text)
    commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@example.com commit -qm first"
    subprocess.run(commit, shell=True, cwd="w", check=True)
    run = proxy(code_execution_config={"work_dir": "w"}).execute_code_blocks
    assert run([("sh", "git status --short")])[1].strip() == ""
    run([("python", "# filename: calc.py\nnew = 2")])
    run([("sh", "git clean -fdx")])
    assert [file.read_text() for file in Path("w/.tertulia-env/replaced").rglob("calc.py")] == ["old = 1"]
