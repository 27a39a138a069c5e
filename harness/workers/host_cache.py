"""Facts about an installed host that are slow to compute, cached on disk for each release."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version

from turncheck.oracles.hosts.install import InstalledHost, get_cache_directory
from turncheck.oracles.hosts.releases import HostName
from turncheck.oracles.hosts.source_scan import SourceScan, scan_source
from turncheck.reports.storage import write_text
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.generation.host_vocabulary import select_vocabulary
from turncheck.strategies.lanes.host import HostVocabulary
from turncheck.strategies.model.rows import Json

#: Increment this when a change to the source scan or to the model probe makes cached results wrong.
_CACHE_VERSION = 1


def load_cached(name: HostName, installed: InstalledHost, key: Json, compute: Callable[[], Json]) -> Json:
    """Return the cached result of `compute` for `key` and this installation, and compute it if there is none."""
    identity = [_CACHE_VERSION, version("turncheck"), str(installed.directory.resolve()), key]
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    path = get_cache_directory() / "probes" / f"{name.family}-{installed.version}-{digest}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    result = compute()
    # With a read-only cache directory, each run computes the result.
    with suppress(TurncheckError):
        write_text(path, json.dumps(result))
    return result


@cache
def load_vocabulary(name: HostName, installed: InstalledHost) -> HostVocabulary:
    adapter = name.adapter
    key = adapter.request_sources, adapter.notice_sources
    scan = SourceScan(*load_cached(name, installed, key, lambda: scan_source(adapter, installed)))
    return select_vocabulary(frozenset(scan.tokens), scan.notice_types)
