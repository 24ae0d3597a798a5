"""Prefixes of dictionary keys, for nesting state dicts."""

from collections.abc import Mapping


def add_prefix[T](prefix: str, entries: Mapping[str, T]) -> dict[str, T]:
    return {prefix + key: value for key, value in entries.items()}


def strip_prefix[T](prefix: str, entries: Mapping[str, T]) -> dict[str, T]:
    """Return the entries whose key starts with `prefix`, without that prefix."""
    return {key.removeprefix(prefix): value for key, value in entries.items() if key.startswith(prefix)}
