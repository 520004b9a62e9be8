"""Puts a count into words, for messages."""


def counted(number: int, noun: str) -> str:
    """Returns words such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
