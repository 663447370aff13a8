"""A team that keeps learning as files arrive: `python keep_learning.py [FOLDER]`.

Ask a question, drop a file into the folder, and ask again: only what is new gets indexed. Tell it something, and it
keeps that too. `tertulia chat --team keep_learning.py:team "..."` runs the same team on the folder `inbox`.
"""

import sys
from contextlib import suppress
from pathlib import Path

from tertulia import Team
from tertulia.knowledge import RetrieveAssistantAgent, RetrieveUserProxyAgent, Teachability


def team(folder: str = "inbox") -> Team:
    Path(folder).mkdir(exist_ok=True)
    config = {"docs_path": folder, "task": "qa", "n_results": 5}
    user = RetrieveUserProxyAgent("user", "NEVER", retrieve_config=config, code_execution_config=False)
    analyst = RetrieveAssistantAgent("analyst")
    Teachability(path_to_db_dir="memories").add_to_agent(analyst)
    return Team(user, analyst)


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "inbox"
    learners = team(folder)
    print(f"Put files in {folder} at any time. An empty line ends the chat.")
    with suppress(EOFError):
        while question := input("> ").strip():
            print(learners.ask(question).text)
