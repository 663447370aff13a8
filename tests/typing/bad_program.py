"""A user's slips. Pyright and mypy must each report every line that is marked, and no other."""

from autogen import AssistantAgent, ConversableAgent, GroupChat, GroupChatManager, UserProxyAgent

one = ConversableAgent("one", sytem_message="Be brief.")  # slip
two = AssistantAgent("two", sytem_message="Be brief.")  # slip
user = UserProxyAgent("user", human_input_mode="NEVR")  # slip
group = GroupChat([one, two], speaker_selection_method="round_robbin")  # slip
manager = GroupChatManager(group, llm_confg=False)  # slip
user.initiate_chat("two", message="Go.")  # slip
one.register_hook("process_last_recieved_message", str.upper)  # slip
user.initiate_chat(two, message="Go.").cost.total  # noqa: B018  # slip
two.run(message="Go.").proces()  # slip
