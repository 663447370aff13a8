"""Who is asking."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.session import OPERATOR


class Caller:
    """Someone who has signed in. Tools find the same three things in their `Session`.

    Args:
        name: Owns their conversations, so it must be theirs alone and must not change.
        roles: What they may approve. The role "operator" holds every role, and may read everybody's conversations.
        claims: Anything else that is known about them, as JSON. It is stored, so leave out tokens.
    """

    __slots__ = ("claims", "name", "roles")

    def __init__(self, name: str, roles: Iterable[str] = (), claims: Mapping[str, Any] | None = None) -> None:
        self.name, self.claims = name, dict(claims or {})
        self.roles = (roles,) if isinstance(roles, str) else tuple(roles)
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= 320):
            raise ConfigError(f"A caller's name must be printable text of 1 to 320 characters, not {name!r:.400}.")
        if not all(isinstance(role, str) for role in self.roles):
            raise ConfigError(f"A caller's roles must be names, not {self.roles!r}.")
        try:
            json.dumps(self.claims)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"A caller's claims must be JSON: {error}.") from None

    def __repr__(self) -> str:
        return f"Caller({self.name!r}, roles={self.roles!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Caller) and (self.name, self.stored()) == (other.name, other.stored())

    @property
    def is_operator(self) -> bool:
        """Whether they hold the role "operator"."""
        return OPERATOR in self.roles

    def stored(self) -> Json:
        """For the core: what is kept with their message, for whoever runs its turn."""
        return {"roles": list(self.roles), "claims": self.claims}

    def may_decide(self, role: str, owner: str) -> bool:
        """For the core: only an operator may decide on a call that they asked for themselves."""
        return self.is_operator or (role in self.roles and owner != self.name)
