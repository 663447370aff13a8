"""Answer a question from documents, with citations: `python ask_documents.py [FOLDER [QUESTION]]`."""

import json
import sys
from pathlib import Path

from tertulia.knowledge import RetrieveAssistantAgent, RetrieveUserProxyAgent

# With no arguments, ask about the source of Python's own json package.
docs = sys.argv[1] if len(sys.argv) > 1 else Path(json.__file__).parent
question = sys.argv[2] if len(sys.argv) > 2 else "What does the encoder do with NaN, and how do I forbid it?"

librarian = RetrieveUserProxyAgent(
    "librarian", "NEVER", retrieve_config={"docs_path": docs, "task": "qa"}, code_execution_config=False
)
result = librarian.initiate_chat(
    RetrieveAssistantAgent("reader"), message=librarian.message_generator, problem=question, n_results=5, silent=True
)
print(result.summary)
print("Read:", "; ".join(librarian.citations))
