"""A software team on a transition graph. You are the client, and you review every step."""

from tertulia import AssistantAgent, GroupChat, GroupChatManager, UserProxyAgent, model_config


def member(name, job):
    return AssistantAgent(name, f"You are on a small software team. Your job: {job}", description=job)


product_manager = member(
    "product_manager", "Turns the client's wishes into a short specification, and keeps it current."
)
front_end = member("front_end", "Writes the HTML, CSS and JavaScript that the specification asks for.")
back_end = member("back_end", "Writes the Python API and the storage that the specification asks for.")
client = UserProxyAgent("client", code_execution_config=False, description="Reviews each step.")

team = [product_manager, front_end, back_end]
group = GroupChat(
    [client, *team],
    max_round=30,
    first_speaker=product_manager,
    allowed_or_disallowed_speaker_transitions={client: team} | {colleague: [client] for colleague in team},
    speaker_transitions_type="allowed",
)
print(group.to_mermaid())
print("After each step, say what you want next, or that the work is finished.")
client.initiate_chat(GroupChatManager(group, llm_config=model_config()), message="I need a booking page for my bakery.")
