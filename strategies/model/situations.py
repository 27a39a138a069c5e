"""Situations: the features that can be reported, disabled and stored in a snapshot."""

from collections.abc import Sequence

from turncheck.strategies.errors import build_unknown_name_error
from turncheck.strategies.model.feature_registry import FEATURES

SITUATIONS = {name: feature for name, feature in FEATURES.items() if not name.startswith("+")}
MALFORMED = frozenset(name for name, feature in SITUATIONS.items() if feature.is_malformed)
RARE = frozenset(name for name, feature in SITUATIONS.items() if feature.is_rare)
HOST_SPECIFIC = frozenset(name for name, feature in SITUATIONS.items() if feature.is_host_specific)
_GROUPS = {"rare": RARE, "host-specific": HOST_SPECIFIC}


def resolve_situation_names(names: Sequence[str]) -> frozenset[str]:
    """Return the situations that `names` denotes, expanding each group. Raise TurncheckError for an unknown name."""
    for name in names:
        if name not in SITUATIONS and name not in _GROUPS:
            raise build_unknown_name_error("situation", name, (*SITUATIONS, *_GROUPS))
    return frozenset[str]().union(*(_GROUPS.get(name, [name]) for name in names))
