"""What one request, one user and one turn may take."""

from dataclasses import dataclass

from tertulia.errors import ConfigError


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 1_000_000
    per_minute: int = 1_200
    """Messages and new conversations of one user."""
    user_turns: int = 200
    """Turns that one user has running at once."""
    turns: int = 2_000
    """Turns running at once, in all."""
    seconds: float = 600
    usd: float = 5
    """Counts the calls whose price is known. `tokens` bounds the others."""
    tokens: int = 1_000_000
    file_bytes: int = 100_000_000
    """A conversation's work files, where they are kept in PostgreSQL."""

    def of_a_turn(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("seconds", "usd", "tokens", "file_bytes")}

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not (isinstance(limit, int | float) and limit > 0):
                raise ConfigError(f"The limit on {name} must be a number above zero, not {limit!r}.")
