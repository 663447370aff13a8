"""The examples of "Your own data and code". The model's replies are scripted; the code in them really runs."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

from tertulia.sandbox import kernels
from tertulia.testing import Call

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(server, monkeypatch):
    monkeypatch.setenv("TERTULIA_MODEL", "openai:m")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setattr(sys, "argv", ["example"])
    yield lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    kernels.end_in("coding")


def test_a_csv(server, run):
    load = "```python\nimport pandas as pd\ntotals = pd.read_csv('chart_sales.csv').sum(numeric_only=True)\ntotals\n```"
    server.model("m", load, "Summed. TERMINATE", "```python\ntotals.plot.bar();\n```", "Drawn. TERMINATE")
    (chart,) = run("analyse_csv.py")["chart"].files
    assert Path(chart).read_bytes().startswith(b"\x89PNG") and "chart_sales.csv" in server.prompt("m", 0)


def test_a_workbook(server, run):
    code = (
        "import pandas as pd\nsheets = pd.read_excel('analyse_budget.xlsx', sheet_name=None, index_col='department')\n"
        "over = sheets['Spent'].groupby('department').euros.sum() - sheets['Plan'].euros\n"
        "over.to_excel('overspend.xlsx'); print(over[over > 0].to_dict())"
    )
    server.model("m", f"```python\n{code}\n```", "Sales and Workshop. TERMINATE")
    assert [Path(file).name for file in run("analyse_workbook.py")["answer"].files] == ["overspend.xlsx"]
    assert "{'Sales': 2500, 'Workshop': 700}" in server.prompt("m")


def test_a_repository(server, run, capfd):
    test = "```sh\npython -m unittest && git status --short\n```"
    fix = Call("replace_in_file", path="basket.py", old="- percent_off / 100", new="* (1 - percent_off / 100)")
    server.model("m", test, Call("read_file", path="basket.py"), fix, test, "The discount was subtracted. TERMINATE")
    shutil.rmtree(run("fix_a_repository.py")["repository"])
    assert "FAILED" in server.prompt("m", 1) and "OK\nAM basket.py\nA  test_basket.py\n" in server.prompt("m")
    assert "+    return round(sum(prices) * (1 - percent_off / 100), 2)" in capfd.readouterr().out
