"""A team of agents behind one question-and-answer call."""

from tertulia.teams.answer import Answer
from tertulia.teams.team import Team

__all__ = ["Answer", "Team"]
