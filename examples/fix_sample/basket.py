"""The sample for fix_a_repository.py. It has a fault on purpose."""


def total(prices: list[float], percent_off: float = 0) -> float:
    """What a basket costs after its discount."""
    return round(sum(prices) - percent_off / 100, 2)
