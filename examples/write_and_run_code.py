"""An assistant writes code, and a proxy runs it in the sandbox and reports back until it works."""

from autogen import AssistantAgent, UserProxyAgent

assistant = AssistantAgent("assistant")
runner = UserProxyAgent("runner", human_input_mode="NEVER", max_consecutive_auto_reply=8)
result = runner.initiate_chat(assistant, message="Which is the largest prime below one million?")
print(f"Ended: {result.stop_reason}")
