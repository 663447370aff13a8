"""Teach a fact, correct it, and ask for it. Each chat has a new assistant: only the folder `memories` lasts."""

from tertulia import AssistantAgent, UserProxyAgent
from tertulia.knowledge import Teachability

for message in (
    "Our weekly release goes out on Tuesdays.",
    "That has changed: the weekly release now goes out on Thursdays.",
    "When is the weekly release?",
):
    assistant, teachability = AssistantAgent("assistant", "Reply briefly."), Teachability(path_to_db_dir="memories")
    teachability.add_to_agent(assistant)
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    user.initiate_chat(assistant, message=message, max_turns=1)

for memory in teachability.memories():
    print(f"Remembered {memory.kind} {memory.id}: {memory.text}")
