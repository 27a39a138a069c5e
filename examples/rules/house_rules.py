"""A custom profile with one additional rule.

turncheck rules house --rules examples/rules/house_rules.py
"""

from collections.abc import Iterator

from turncheck.oracles import Request, Violation, add_profile, rule

add_profile("house", extends="openai-chat")


@rule("opens-with-user", profiles=["house"], error="the first message must be the user's")
def opens_with_user(rows: Request) -> Iterator[Violation]:
    """A history must open with a user message."""
    if rows and rows[0].role != "user":
        yield Violation(0, f"it opens with {rows[0].role}")
