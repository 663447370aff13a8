"""`Session`: who a conversation is with, and what the program keeps about it."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

from tertulia import _bridge
from tertulia.messages import Json

OPERATOR = "operator"
"""The role that holds every other role."""

SHARED = "shared"
"""The one key of `Session.state` that an AG-UI front end reads and writes. What is under it is the user's input."""


class Shelf(Protocol):
    """One user's records in a store, shared by all their conversations and all workers. Calls block."""

    def items(self, collection: str) -> dict[str, Json]: ...

    def put(self, collection: str, key: str, value: Json) -> None: ...

    def delete(self, collection: str, key: str) -> None: ...


class Session:
    """What tools, hooks and the team's function know about the conversation that they run in.

    A tool or a team's function receives it through a parameter annotated `Session`. Other code calls `current()`.
    Change `state` and `user_state` in place. In a stored conversation they must hold only JSON.

    Args:
        user: The name of the person whom the conversation is with. None when nobody signed in.
        roles: That person's roles.
        claims: Whatever else the application's sign-in knows about them.
        id: The conversation's id. By default a random one.
        state: What is kept for this conversation.
        user_state: What is kept for all of this user's conversations.
        shelf: Where abilities such as teaching keep this user's records. None leaves them in their own files.
        served: Whether the user is someone other than the program's owner, and so must not see its files or faults.

    Attributes:
        attachments: Where each file that the user has attached to a stored conversation is, by its name.
        cache_folder: A folder of this conversation's for what can be made again, which may not exist yet. Code does
            not see it, and it goes when the conversation is deleted. None when nothing stores the conversation.
        link: Gives, for an attachment's name, the URL that opens it for this user. With None, that is its file.
    """

    def __init__(
        self,
        user: str | None = None,
        roles: Iterable[str] = (),
        claims: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        state: Json | None = None,
        user_state: Json | None = None,
        shelf: Shelf | None = None,
        served: bool = False,
    ) -> None:
        self.user = user
        self.roles = (roles,) if isinstance(roles, str) else tuple(roles)
        self.claims = dict(claims or {})
        self.id = id or os.urandom(16).hex()
        self.state: Json = {} if state is None else state
        self.user_state: Json = {} if user_state is None else user_state
        self.shelf = shelf
        self.served = served
        self.attachments: dict[str, Path] = {}
        self.cache_folder: Path | None = None
        self.link: Callable[[str], str] | None = None

    def __repr__(self) -> str:
        return f"Session(id={self.id!r}, user={self.user!r})"  # claims and state may hold secrets

    @staticmethod
    def current() -> "Session":
        """The session of the chat that this code runs in. Outside any chat, a new and empty one."""
        return _current.get() or Session()

    def use(self) -> AbstractContextManager[object]:
        """Make this the session of every chat that starts inside the `with` block."""
        return _bridge.bound(_current, self)

    def has_role(self, role: str) -> bool:
        """Whether the user holds `role`. An operator holds every role."""
        return role in self.roles or OPERATOR in self.roles


_current: ContextVar[Session | None] = ContextVar("session", default=None)


def active() -> Session | None:
    """The session in use, if there is one."""
    return _current.get()


def is_served() -> bool:
    """Whether the running code works for someone other than the program's owner."""
    session = _current.get()
    return session is not None and session.served
