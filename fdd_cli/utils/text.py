"""Formatting of values in messages and pages."""

from collections.abc import Iterable


def format_list(names: Iterable[str], max_count: int = 8) -> str:
    """Join the first `max_count` of `names` with commas, and count the rest."""
    names = list(names)
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")


def format_percent(rate: float | None, digits: int = 1) -> str:
    return "n/a" if rate is None else f"{rate:.{digits}%}"


def format_error(error: Exception) -> str:
    """Return the message of another library's exception as one line of at most 200 characters."""
    return " ".join(str(error).split())[:200]
