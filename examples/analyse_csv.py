"""Two questions about one CSV file. The second uses the table that the first loaded.

python examples/analyse_csv.py [FILE]
"""

import sys
from pathlib import Path

from tertulia import AssistantAgent, Team, UserProxyAgent


def team() -> Team:
    user = UserProxyAgent(
        "user",
        human_input_mode="NEVER",
        max_consecutive_auto_reply=10,
        code_execution_config={"keep_variables": True},
    )
    return Team(user, AssistantAgent("analyst"), stream=True)


if __name__ == "__main__":
    table = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("chart_sales.csv")
    analysts = team()
    print(analysts.ask("Load this table with pandas. What is the total of each numeric column?", files=[table]).text)
    chart = analysts.ask("Now draw those totals as a bar chart.")
    print(chart.text, *chart.files, sep="\n")
