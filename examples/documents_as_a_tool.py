"""An ordinary assistant decides for itself when to search, and writes code from what it finds."""

import json
from pathlib import Path

from tertulia import AssistantAgent, UserProxyAgent, register_function
from tertulia.knowledge import DocumentIndex

assistant = AssistantAgent("assistant")
user = UserProxyAgent("user", human_input_mode="NEVER", max_consecutive_auto_reply=6)
register_function(DocumentIndex(Path(json.__file__).parent).as_tool(), caller=assistant, executor=user)

user.initiate_chat(assistant, message="Look up how to get the most compact JSON from dumps, and show that it works.")
