"""A guide who plans trips, and a researcher who looks up places. Travellers see only the guide's answers.

tertulia serve examples/trip_guide.py:trip_guide
"""

import csv
from pathlib import Path

import tertulia
from tertulia import AssistantAgent, GroupChat, GroupChatManager, Team, UserProxyAgent

with Path(__file__).with_name("trip_places.csv").open(encoding="utf-8-sig") as table:
    PLACES = list(csv.DictReader(table))

GUIDE = """You are a travel guide. When you need places, ask the researcher in one line and write nothing else.
Then answer the traveller with a short plan that uses only what was found, and end with TERMINATE.
Also end with TERMINATE whenever you speak to the traveller for another reason, such as to ask where they are going."""
RESEARCHER = (
    "Look up what the guide asks for with search_places, then report the useful places briefly. Invent nothing."
)


@tertulia.idempotent
def search_places(city: str, kind: str = "") -> list[dict[str, str]] | str:
    """Places to visit in a city. kind is sight, museum, park, food or family; leave it out for all."""
    here = [place for place in PLACES if place["city"].lower() in city.lower()]
    if not here:
        return f"The table has only {', '.join(sorted({place['city'] for place in PLACES}))}."
    return [place for place in here if place["kind"] in kind.lower()] or here


def trip_guide() -> Team:
    guide, researcher = AssistantAgent("guide", GUIDE), AssistantAgent("researcher", RESEARCHER)
    tertulia.register_function(search_places, caller=researcher, executor=researcher, description=search_places.__doc__)

    def next_speaker(last: tertulia.Agent, group: GroupChat) -> tertulia.Agent:
        message = group.messages[-1]
        is_searching = message.get("tool_calls") or message.get("tool_responses")
        return researcher if last is guide or is_searching else guide

    graph = {guide: [researcher], researcher: [researcher, guide]}
    group = GroupChat(
        [guide, researcher],
        max_round=12,
        speaker_selection_method=next_speaker,
        allowed_or_disallowed_speaker_transitions=graph,
        speaker_transitions_type="allowed",
        first_speaker=guide,
    )
    traveller = UserProxyAgent("traveller", human_input_mode="NEVER", code_execution_config=False)
    return Team(traveller, GroupChatManager(group), answer_from=guide)
