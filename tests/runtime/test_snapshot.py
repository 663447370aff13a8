import json

from hypothesis import given
from hypothesis import settings as limited
from hypothesis import strategies as st
from support import proxy

from tertulia import ConversableAgent, GroupChat, GroupChatManager, Team
from tertulia.messages import origin_of
from tertulia.teams.snapshot import State


class Counting(ConversableAgent):
    def __init__(self, name, prompt):
        super().__init__(name, prompt, human_input_mode="NEVER")
        self.replies = 0

    def generate_reply(self, messages=None, sender=None, **_):
        self.replies += 1
        return f"<{self.name} {self.replies} of {len(self.chat_messages[sender])}>"

    def snapshot_state(self):
        return {"replies": self.replies}

    def restore_state(self, memory):
        self.replies = memory["replies"]


def make(size, prompt="Old."):
    members = [Counting(f"m{number}", prompt) for number in range(size)]
    return Team(proxy(), GroupChatManager(GroupChat(members, max_round=4, speaker_selection_method="round_robin")))


def histories(team):
    return {
        (agent.name, peer.name): [(message, origin_of(message).source) for message in history]
        for agent in team.agents
        for peer, history in agent.chat_messages.items()
        if history
    }


@limited(max_examples=25)
@given(st.integers(2, 5), st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_a_team_rebuilt_for_each_turn_equals_one_that_lived_on(size, texts):
    living, saved = make(size), None
    for text in texts:
        state = State(rebuilt := make(size))
        as_built = state.mark()
        if saved:
            state.restore(json.loads(saved))
        assert rebuilt.ask(text).transcript == living.ask(text).transcript
        assert histories(rebuilt) == histories(living)
        assert rebuilt.lead.groupchat.messages == living.lead.groupchat.messages
        saved = json.dumps(state.take(as_built))
    assert saved.count("<m0 1 of") == 1


def test_copies_share_an_origin_and_only_changed_prompts_are_kept():
    state = State(team := make(3))
    as_built = state.mark()
    team.ask("Go")
    state.agents["m0"].update_system_message("Changed.")
    origin_of(team.lead.groupchat.messages[1]).code_ran = True
    later = State(team := make(3, "New."))
    later.restore(json.loads(json.dumps(state.take(as_built))))
    members = team.lead.groupchat.agents
    assert [member.system_message for member in members] == ["Changed.", "New.", "New."]
    (origin,) = {origin_of(member.chat_messages[team.lead][1]) for member in members}
    assert origin.code_ran
