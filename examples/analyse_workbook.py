"""Compare two sheets of an Excel workbook, and get a new workbook back. The original is not changed.

python examples/analyse_workbook.py
"""

from pathlib import Path

from tertulia.teams.builtin import coder

answer = coder().ask(
    "The sheets Plan and Spent give euros by department. Who spent more than planned, and by how much? "
    "Save the comparison as overspend.xlsx.",
    files=[Path(__file__).with_name("analyse_budget.xlsx")],
)
print(answer.text, *answer.files, sep="\n")
