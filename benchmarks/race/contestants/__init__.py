"""The same work, written for each framework the way its own documentation advises."""

MODEL = "gpt-4o-mini"
KEY = "sk-benchmark"
SYSTEM = "Use the tool until the sum is complete."
TASK = "Add up the numbers."
ROUNDS = 30
MEMBERS = {f"agent_{index}": f"Specialist number {index}." for index in range(5)}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


CHAIR = f"Name the next speaker, one of: {MEMBERS}"


def chaired(ask, selector, members):
    """A group for frameworks that have none: `ask(agent, transcript)` gives the agent's reply as text."""

    async def chat():
        transcript = f"user: {TASK}"
        for _ in range(ROUNDS):
            name = await ask(selector, transcript)
            transcript += f"\n{name}: {await ask(members[name], transcript)}"

    return chat
