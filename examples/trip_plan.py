"""Four agents plan a trip in an order that rules guarantee. Then you approve it, or have it revised."""

from tertulia import AssistantAgent, GroupChat, GroupChatManager, UserProxyAgent, model_config

ROLES = {
    "weather": "Says what weather to expect at the destination in that season.",
    "activities": "Suggests things to do that suit the weather.",
    "itinerary": "Turns the activities into a plan for each day, and revises it when the traveller asks.",
    "insurance": "Says what insurance the plan calls for. Needed again only if a revision adds a risk.",
}


def planners(llm_config):
    weather, activities, itinerary, insurance = experts = [
        AssistantAgent(name, f"You help plan a trip. Your one job: {job} Be brief.", llm_config, description=job)
        for name, job in ROLES.items()
    ]
    traveller = UserProxyAgent("traveller", code_execution_config=False, description="Approves or corrects the plan.")
    group = GroupChat(
        [traveller, *experts],
        max_round=20,
        first_speaker=weather,
        # The graph would let the traveller answer the first draft. This waits for the insurer.
        requires={traveller: [itinerary, insurance]},
        allowed_or_disallowed_speaker_transitions={
            weather: [activities],
            activities: [itinerary],
            itinerary: [insurance, traveller],  # after a revision, the model chooses
            insurance: [traveller],
            traveller: [itinerary],
        },
        speaker_transitions_type="allowed",
    )
    return traveller, GroupChatManager(group, llm_config=llm_config)


if __name__ == "__main__":
    traveller, manager = planners(model_config())
    print("When you are asked, say what to change, or type exit to accept the plan.")
    traveller.initiate_chat(manager, message="Plan two days in Lisbon in November.")
