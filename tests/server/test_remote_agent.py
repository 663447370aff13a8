"""A remote agent's questions and failures, against our own A2A server."""

import pytest
from server.test_protocols import booked, url  # noqa: F401 (fixtures)
from support import Refuse, proxy

from tertulia import GroupChat, GroupChatManager, RemoteAgent, Team
from tertulia.errors import RemoteAgentError
from tertulia.testing import Call


def test_in_a_group_the_user_approves_a_remote_call_and_goes_on_after_a_failure(url, server, booked, call):  # noqa: F811
    server.model("bot", Call("book", nights=2), Refuse(401), "It is booked.")
    user, remote = proxy(), RemoteAgent(url, api_key="key-of-ana-0123")
    team = Team(user, GroupChatManager(GroupChat([user, remote], speaker_selection_method="round_robin")))
    assert "May I run this?" in call(team.ask, "Two nights.").text
    with pytest.raises(RemoteAgentError):
        call(team.ask, "yes")
    assert (call(team.ask, "And?").text, booked) == ("It is booked.", [2])
