def total(prices: list[float]) -> int:
    """The sum of prices in dollars, in cents."""
    return sum(int(price * 100) for price in prices)


def discounted(cents: int, percent: int) -> int:
    """The price after a discount, rounded down."""
    return cents * (100 - percent) // 100
