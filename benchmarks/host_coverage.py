"""Measure the line coverage of each host's request-building code under the inputs of a default search.

Usage: python benchmarks/host_coverage.py [HOST@VERSION ...]. The exit status is 1 if a file is below `MIN_COVERAGE`.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from turncheck.harness.gate.source.coverage import compute_javascript_coverage
from turncheck.harness.workers.hosts import Host, HostModule
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.harness.workers.model_groups import load_alternative_models
from turncheck.oracles.hosts.install import locate_host
from turncheck.oracles.hosts.releases import HostName, parse_host_name
from turncheck.oracles.hosts.source_scan import find_source_files
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.lanes import LANES, Lane
from turncheck.strategies.model.case_params import Params
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.model_params import ParamsWithModel

MIN_COVERAGE = 0.9
_CASES_PER_LANE, _SEED = 3_000, 1
_DEFAULT_HOSTS = ("omp@19.9.4", "pi@1.12.0", "omp@latest", "pi@latest")
_TOP_LEVEL_FUNCTION = re.compile(r"^(?:export )?(?:async )?function (\w+).*?^}$", re.DOTALL | re.MULTILINE)


class MeasuredFile(NamedTuple):
    #: `PACKAGE:PATH`
    pattern: str
    #: If given, only the functions that these call, directly or not, are conversion code.
    roots: tuple[str, ...] = ()
    #: The functions that are not measured, by reason.
    exclusions: Mapping[str, tuple[str, ...]] = {}


_FILES = {
    "omp": (
        MeasuredFile(
            "@oh-my-pi/pi-ai:src/providers/transform-messages.ts",
            exclusions={
                "credential redaction needs the setting secrets.enabled=on, and no input enables it": (
                    "hasPlausibleCredentialEntropy",
                    "configureCredentialRedaction",
                    "withCredentialRedaction",
                    "redactCredentialText",
                    "redactSensitiveInObject",
                    "redactSensitiveCredentialsInMessages",
                )
            },
        ),
        MeasuredFile("@oh-my-pi/pi-coding-agent:src/session/messages.ts", ("convertToLlm", "wrapSteeringForModel")),
    ),
    "pi": (
        MeasuredFile("@earendil-works/pi-ai:dist/api/transform-messages.js"),
        MeasuredFile("@earendil-works/pi-coding-agent:dist/core/messages.js", ("convertToLlm",)),
    ),
}


def _run_search_inputs(name: HostName, lane: Lane, recording: Mapping[str, object]) -> None:
    """Give the host the first `_CASES_PER_LANE` cases of a search on `lane`."""
    with ExitStack() as stack:
        host = Host(str(name), lane, stack, module=HostModule(options={"recording": recording}), timeout=120)
        params = ParamsWithModel(Params(), load_alternative_models(name, lane, Path()))
        batches, case_count = BatchGenerator(InputDomain(host.messages, params=params), _SEED), 0
        for batch_index in count():
            batch, model_column = host.apply_models(batches[batch_index])
            job = host.build_job(batch.pool, batch.histories, ExecutionOptions(), model_column=model_column)
            host.runner.submit_job(job)()
            if (case_count := case_count + len(batch)) >= _CASES_PER_LANE:
                return


def _read_line_coverage(log_directory: Path, path: Path) -> tuple[set[int], set[int]]:
    """Return the lines of `path` that have a statement, and those that have one which never ran."""
    positions: dict[str, set[str]] = defaultdict(set)
    for log in log_directory.iterdir():
        for record in map(json.loads, log.read_bytes().splitlines()):
            for key in record.keys() & {"statements", "ran"} if Path(record["file"]) == path else ():
                positions[key].update(record[key])
    executed_lines, missed_lines = compute_javascript_coverage(positions["statements"], positions["ran"])
    return executed_lines | missed_lines, missed_lines


def _iter_excluded_ranges(file: MeasuredFile, source: str) -> Iterator[tuple[str, str, range]]:
    """Yield (reason, function name, line numbers) for each function of `source` that is not measured."""
    functions = {match[1]: match for match in _TOP_LEVEL_FUNCTION.finditer(source)}
    reachable = [name for name in file.roots if name in functions]
    for name in reachable:
        code = re.sub(r"//.*", "", functions[name][0])
        reachable += sorted(functions.keys() & set(re.findall(r"\w+", code)) - set(reachable))
    reasons = {name: reason for reason, names in file.exclusions.items() for name in names}
    if file.roots:
        reasons |= dict.fromkeys(functions.keys() - reachable, f"not called from {' or '.join(file.roots)}")
    for name, match in functions.items():
        if name in reasons:
            first_line = source.count("\n", 0, match.start()) + 1
            yield reasons[name], name, range(first_line, first_line + match[0].count("\n") + 1)


def _report_file(file: MeasuredFile, path: Path, log_directory: Path) -> bool:
    """Print the coverage of `path`, its excluded ranges and its missed lines. Return True if it is sufficient."""
    source = path.read_text(encoding="utf-8")
    all_lines, all_missed_lines = _read_line_coverage(log_directory, path)
    excluded_ranges = [*_iter_excluded_ranges(file, source)]
    lines = all_lines.difference(*(line_range for _, _, line_range in excluded_ranges))
    missed_lines = all_missed_lines & lines
    coverage = 1 - len(missed_lines) / len(lines) if lines else 0
    print(
        f"  {file.pattern}: {coverage:.1%}, {len(lines - missed_lines)} of {len(lines)} lines; "
        f"with the excluded ranges {len(all_lines - all_missed_lines)} of {len(all_lines)}"
    )
    for reason in dict.fromkeys(reason for reason, _, _ in excluded_ranges):
        names = (
            f"{name} {span[0]}-{span[-1]}" for other_reason, name, span in excluded_ranges if other_reason == reason
        )
        print(f"    excluded, {reason}: {', '.join(names)}")
    source_lines = source.split("\n")
    for line in sorted(missed_lines):
        print(f"    never ran, {line}: {source_lines[line - 1].strip()[:100]}")
    return coverage >= MIN_COVERAGE


def measure_host(name: HostName) -> bool:
    """Print the coverage of the host `name`. Return True if each of its files has `MIN_COVERAGE`."""
    installed, files = locate_host(name, Path()), _FILES[name.family]
    paths = [next(find_source_files(name.adapter, installed, [file.pattern]), None) for file in files]
    print(name, flush=True)
    if missing_files := [file.pattern for file, path in zip(files, paths, strict=True) if not path]:
        print(f"  this release has no {', '.join(missing_files)}; update _FILES and the adapter's request_sources")
        return False
    resolved_paths = [path.resolve() for path in paths if path]
    with TemporaryDirectory() as log_directory:
        for lane in LANES.values():
            _run_search_inputs(name, lane, {"folder": log_directory, "projects": [*map(str, resolved_paths)]})
        results = [_report_file(*pair, Path(log_directory)) for pair in zip(files, resolved_paths, strict=True)]
    return all(results)


def main() -> None:
    names = map(parse_host_name, sys.argv[1:] or _DEFAULT_HOSTS)
    releases = dict.fromkeys(name._replace(version=locate_host(name, Path()).version) for name in names)
    results = [measure_host(name) for name in releases]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
