"""What one request, one user and one turn may take."""

from dataclasses import dataclass

from tertulia.errors import ConfigError


@dataclass(frozen=True)
class Limits:
    """What one request, one user and one turn may take. `math.inf` lifts a limit.

    Args:
        body_bytes: The size of a request, other than a file's upload.
        inline_bytes: The size of a request to `/v1`, AG-UI or A2A, with the files inside it.
        per_minute: Messages, uploads and new conversations of one user.
        user_turns: Turns that one user has running at once.
        turns: Turns running at once, in all.
        seconds: The time of one turn.
        usd: The cost of one turn, counting the calls whose price is known. `tokens` bounds the others.
        tokens: The tokens of one turn.
        file_bytes: A conversation's files. With their earlier versions, they may take ten times as much.
        scratch_bytes: What running code may add to its folder on top of that: packages and temporary files.
        streams: Event streams open on one conversation, in one process.
    """

    body_bytes: float = 1_000_000
    per_minute: float = 1_200
    user_turns: float = 200
    turns: float = 2_000
    seconds: float = 600
    usd: float = 5
    tokens: float = 1_000_000
    file_bytes: float = 100_000_000
    scratch_bytes: float = 1_000_000_000
    streams: float = 20
    inline_bytes: float = 30_000_000

    def of_a_turn(self) -> dict[str, float]:
        """The limits that are stored with a turn, for whoever runs it."""
        return {name: getattr(self, name) for name in ("seconds", "usd", "tokens", "file_bytes", "scratch_bytes")}

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not (isinstance(limit, int | float) and limit > 0):
                raise ConfigError(f"The limit on {name} must be a number above zero, not {limit!r}.")
