"""Measure false alarms and throughput for sound candidates of every kind and lane. Any finding is a false alarm."""

import sys
from collections.abc import Iterator
from itertools import permutations
from typing import Any

from arena import OMP, PI, ROOT, BenchmarkEnvironment

import turncheck
from turncheck.oracles.models import DEFAULT_MODEL
from turncheck.strategies.lanes import LANES

_WIRE_LANES = [lane for lane in LANES if lane != "messages"]
_BENIGN_EXTENSION = """export default (pi) => pi.on("context", ({ messages }) =>
  ({ messages: [{ role: "user", content: "a note", timestamp: 0 }, ...messages] }));"""


def _iter_sound_checks(environment: BenchmarkEnvironment) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Yield `(candidate, case_count, options)` for each sound candidate. It writes its files to `environment`."""
    # The examples implement the common messages and one model. The wrapped hosts get every input.
    example_options = {"kind": "projection", "oracle": OMP, "without": ["host-specific"], "model": DEFAULT_MODEL}
    for example in ("project.py:mended", "project.ts:mended"):
        yield str(ROOT / "examples" / "projection" / example), 100_000, example_options
    yield str(environment.write_candidate(OMP)), 100_000, {"kind": "projection", "oracle": OMP}
    (extension_path := environment.directory / "harmless.ts").write_text(_BENIGN_EXTENSION, encoding="utf-8")
    for lane in _WIRE_LANES:
        for host in (OMP, PI):
            candidate, options = environment.write_candidate(host, lane), {"lane": lane, "oracle": host}
            yield str(candidate), 5_000, {"kind": "projection", **options}
            yield f"{candidate}:fence", 3_000, {"kind": "fence", **options}
            extension_options = {"kind": "extension", "allow_unchanged": True, **options}
            yield str(extension_path), 300 if host == PI else 80, extension_options
    for lane in LANES:
        yield f"{ROOT}/tests/candidates/sound.py:trim", 60_000, {"kind": "rewrite", "lane": lane}
        yield f"{ROOT}/tests/candidates/sound.py:summarise", 45_000, {"kind": "rewrite", "lane": lane}
    for source, target in permutations(("chat", "responses", "anthropic"), 2):
        converter = f"{ROOT}/examples/converter/convert.py:{source}_to_{target}"
        yield converter, 50_000, {"kind": "rewrite", "lane": source, "to": target}
    for lane in _WIRE_LANES:
        yield "turncheck.oracles:repair", 100_000 if lane == "responses" else 10_000, {"kind": "repair", "lane": lane}
    proxy = ROOT / "examples" / "proxy" / "proxy.py"
    options = {"kind": "proxy", "start": f'"{sys.executable}" "{proxy}" mended {{port}} {{upstream}}'}
    yield "http://127.0.0.1:{port}", 1_000, options
    yield "http://127.0.0.1:{port}", 1_000, options | {"profile": "responses-run-order"}


def measure_false_alarms(environment: BenchmarkEnvironment) -> None:
    cases = false_alarm_count = 0
    for candidate, count, options in _iter_sound_checks(environment):
        result = turncheck.run(candidate, cases=count, root=environment.directory, **options)
        cases += result.compared
        false_alarm_count += len(result.findings)
        setting = f"{result.setting.kind} {result.setting.lane} {options.get('oracle', '')}"
        summaries = [f"{finding.id} {finding.summary}" for finding in result.findings] + [result.error or ""]
        print(f"{setting:34} {result.cases:8,} cases, {result.cases / result.seconds:7,.0f}/s", *summaries, flush=True)
    print(f"{false_alarm_count} false alarms in {cases:,} cases compared")
