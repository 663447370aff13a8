import pytest
from support import proxy

from autogen import AssistantAgent, GroupChat, GroupChatManager


class Table:
    """A user and the assistants a, b and c, each of which says its own name unless it is given a script."""

    def __init__(self, server, call):
        self._server, self._call = server, call
        self.user = proxy(default_auto_reply="U")
        self.a, self.b, self.c = (
            AssistantAgent(n, f"You are {n}.", server.model(n, then=n.upper(), price=1), description=f"Does {n}.")
            for n in "abc"
        )

    def seat(self, method="round_robin", *, chair=(), manager=None, kind=GroupChat, **settings):
        """`chair` is what the selector will answer."""
        members = settings.pop("agents", [self.user, self.a, self.b, self.c])
        self.group = kind(members, [], speaker_selection_method=method, **{"max_round": 5, **settings})
        llm_config = self._server.model("chair", *chair, price=1) if chair else False
        self.manager = GroupChatManager(self.group, **{"llm_config": llm_config, **(manager or {})})
        return self

    def talk(self, message="task", **how):
        self.result = self._call(self.user.initiate_chat, self.manager, message=message, **how)
        return self

    @property
    def speakers(self):
        """Those who spoke after the opening."""
        return " ".join(message["name"] for message in self.group.messages[1:])


@pytest.fixture
def table(server, call):
    return Table(server, call)
