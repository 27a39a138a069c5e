"""Pending operations that the progress line shows, such as an installation or an extension's handler."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class Activity:
    description: str | Callable[[], str | None]


active_activities: list[Activity] = []


@contextmanager
def track_activity(description: str | Callable[[], str | None]) -> Iterator[Activity]:
    """Yield an `Activity` that shows `description` in the progress line until the context exits.

    Any thread may call this function or change the description. A callable `description` is polled from the progress
    thread, and returns None to show nothing.
    """
    active_activities.append(activity := Activity(description))
    try:
        yield activity
    finally:
        active_activities.remove(activity)


def describe_activities() -> list[str]:
    """Return the distinct, non-empty descriptions of `active_activities`, in start order."""
    sources = [activity.description for activity in list(active_activities)]
    return [*dict.fromkeys(filter(None, (source() if callable(source) else source for source in sources)))]
