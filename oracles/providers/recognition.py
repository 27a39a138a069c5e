"""Infer the profile of a real request from its URL and model id."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from turncheck.oracles.providers import PROFILES
from turncheck.strategies.lanes import Lane
from turncheck.strategies.model.rows import Json


class _Vendor(NamedTuple):
    domain: str
    #: The provider name that hosts use, as in `--model PROVIDER/ID`.
    provider: str
    #: Matches the model ids of the vendor's API. Third parties serve its open models under other ids and rules.
    model_pattern: str
    profiles: tuple[str, ...]


_VENDORS = (
    _Vendor(
        "deepseek.com",
        "deepseek",
        r"deepseek-(chat|reasoner|(v[\d.]+-)?(flash|pro))",
        ("deepseek-chat", "deepseek-responses"),
    ),
    _Vendor("mistral.ai", "mistral", r"(open-)?([a-z]+stral|pixtral|voxtral)[\w.-]*-(latest|\d{4})", ("mistral-chat",)),
)
#: These hostnames do not identify the upstream provider.
_LOCAL_HOSTNAMES = ("", "localhost", "127.0.0.1", "::1")


def _matches_vendor(vendor: _Vendor, hostname: str, body: Mapping[str, Json], model: str | None) -> bool:
    if hostname not in _LOCAL_HOSTNAMES:
        return f".{hostname}".endswith(f".{vendor.domain}")
    if model and model.startswith(f"{vendor.provider}/"):
        return True
    return bool(re.fullmatch(vendor.model_pattern, model or str(body.get("model"))))


def infer_profile(lane: Lane, body: Mapping[str, Json] | None, hostname: str, model: str | None = None) -> str:
    """Return the profile name of the vendor identified by `hostname` or else `model`, or `lane.profile` by default."""
    vendor_profiles = (
        name for vendor in _VENDORS if _matches_vendor(vendor, hostname, body or {}, model) for name in vendor.profiles
    )
    return next((name for name in vendor_profiles if lane.name in PROFILES[name].lanes), lane.profile)
