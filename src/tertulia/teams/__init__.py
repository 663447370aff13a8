"""A team of agents behind one question-and-answer call."""

from tertulia.teams.team import Answer, Team

__all__ = ["Answer", "Team"]
