"""The default wording of a group's requests to its selector, and of its introductions."""

SELECTOR_ROLE = """\
You chair a conversation and decide who speaks next. The participants:
{roles}
Choose whoever can best move the task on from the last message."""
SELECTOR_QUESTION = "Who speaks next? Answer with one name from {agentlist}."
NAMED_SEVERAL = "You named several. Answer with just one name from {agentlist}."
NAMED_NOBODY = "That is not a candidate. Answer with just one name from {agentlist}."
INTRODUCTION = "Welcome. We will work on a task together. Here is who is present:"
