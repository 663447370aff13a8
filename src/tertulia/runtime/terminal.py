"""A conversation with the person who runs the program. They answer at the keyboard, and the folders are theirs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tertulia import _bridge
from tertulia.agents.budget import Budget
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.runtime import local_stores
from tertulia.runtime.conversation import Conversation, Paths
from tertulia.runtime.engine import Engine
from tertulia.runtime.turn import LocalCaller
from tertulia.session import Session
from tertulia.store.attempts import Attempt
from tertulia.store.conversations import Conversations, Filter
from tertulia.store.limits import Limits
from tertulia.store.rows import Row
from tertulia.teams import attachments, loading
from tertulia.teams.team import Team


class _OwnersEngine(Engine):
    """One team and one session serve all turns, so whatever the team has opened or loaded stays so."""

    _team: Team | None = None
    _session: Session | None = None

    def build(self) -> Team:
        self._team = self._team or loading.build(self.factory)
        self.checks_input = self._team.check_input is not None
        return self._team

    def discard_team(self) -> None:
        self._team = None

    def new_session(self, conversation: str, owner: str, caller: Json, attempt: Attempt | None = None) -> Session:
        self._session = self._session or Session(owner, id=conversation)
        return self._session

    @contextmanager
    def surroundings(self, session: Session, **folder: Any) -> Iterator[None]:
        with session.use():
            yield

    @property
    def may_check_input(self) -> bool:
        return self.checks_input is not False


class Terminal(Conversation):
    """`claims` keep the command's options, for whoever resumes it."""

    budget: Budget | None = None

    @property
    def team(self) -> Team:
        with self._engine.surroundings(self._engine.new_session(self.id, self.user, {})):
            return self._engine.build()

    @property
    def has_failed(self) -> bool:
        return bool(self._row().failed)

    def delete_if_empty(self) -> None:
        """So that a command which was refused at once is not the one that is resumed."""
        if not self._row().turn:
            self.delete()

    def _make_engine(self, team: loading.Factory) -> Engine:
        return _OwnersEngine(team, self._store, workspaces=self._opened.workspaces)

    def _local_caller(self) -> LocalCaller:
        return LocalCaller(budget=self.budget, at_keyboard=True)

    async def _attach(self, row: Row, files: Paths) -> list[str]:
        with Session(id=row.id).use():  # for which the originals are protected, after --resume too
            return attachments.copy_in(files, self.team.agents)


def find(store: str | None, start_of_id: str | None) -> tuple[str, Json]:
    """The id and the options of the conversation to resume: the last that was used, of those whose id begins so."""
    if store:
        opened = local_stores.opened(store)
        conversations = Conversations(opened.database, Limits())
        for row in _bridge.run(conversations.page(Filter("user", id=start_of_id), 1)):
            return row.id, (row.caller or {}).get("claims", {})
    which = f"conversation {start_of_id}" if start_of_id else "conversation"
    raise ConfigError(f"There is no {which} to resume here. Run this where it was held, or give its --store.")
