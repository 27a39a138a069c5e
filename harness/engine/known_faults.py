"""What is known about the candidate so far, as an immutable value that is sent with each batch request."""

from typing import NamedTuple

from turncheck.oracles.signatures import Features, Signature
from turncheck.oracles.violations import ViolationKey


class KnownFaults(NamedTuple):
    """The signatures and execution mode of a run. Signatures are append-only, so a stale copy misses no failure."""

    signatures: tuple[Signature, ...] = ()
    #: Inputs that these cover are not run, because they hang or crash the candidate or collide with its state.
    avoided: tuple[Signature, ...] = ()
    #: Whether the candidate keeps state between calls, so that each case needs unique ids and timestamps.
    stateful: bool = False
    #: Whether the candidate's output is nondeterministic, so that one failure is weak evidence.
    flaky: bool = False

    def covers_violation(self, key: ViolationKey, features: Features) -> bool:
        return any(signature.covers(key, features) for signature in self.signatures)

    def should_avoid(self, features: Features) -> bool:
        """Return True if an input with `features` must not be run.

        A blank id cannot be made unique, so a stateful candidate is not evaluated on one.
        """
        is_avoided = any(signature.is_triggered_by(features) for signature in self.avoided)
        return is_avoided or (self.stateful and "blank-id" in features)

    def has_same_execution_mode(self, other: "KnownFaults") -> bool:
        """Return True if `other` equals this value in every field except `signatures`."""
        return self._replace(signatures=()) == other._replace(signatures=())
