"""Measure whether a known fault masks a new one. `python benchmarks/pairs.py --help` shows how to run a subset."""

import argparse
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from arena import BenchmarkEnvironment
from changes import CHANGES, Change, run_change
from planted import FAMILIES, FaultFamily
from planting import FaultInjector
from plugins import Fault

import turncheck
from turncheck.reports.findings import Result

CASES = 2000
OTHER_SEEDS = (101, 102, 103)
MEASURES = ("against", "baseline", "steady-against", "steady-baseline", "single", "five")


class FaultPair(NamedTuple):
    family: FaultFamily
    known: Fault
    new: Fault

    @property
    def is_similar(self) -> bool:
        return self.known.always_on or self.known.category == self.new.category

    def __str__(self) -> str:
        return f"{self.family.options['kind']} {self.family.name} known:{self.known.name} new:{self.new.name}"


def iter_fault_pairs() -> Iterator[FaultPair]:
    """Yield, per known fault, up to 2 pairs with `is_similar` (4 if the fault is `always_on`) and up to 1 without."""
    for family in FAMILIES.values():
        for known in family.faults:
            # Seed per fault, so that editing one family does not change the pairs of other families.
            rng = random.Random(f"{family.name} {known.name}")
            pairs = [FaultPair(family, known, new) for new in family.faults if new is not known and not new.always_on]
            rng.shuffle(pairs)
            yield from [pair for pair in pairs if pair.is_similar][: 4 if known.always_on else 2]
            yield from [pair for pair in pairs if not pair.is_similar][:1]


def sample_pairs(pairs: Sequence[FaultPair], count: int) -> list[FaultPair]:
    """Return a seeded sample of `count` pairs, selected round-robin from the families."""
    families = [[*group] for _, group in groupby(pairs, lambda pair: pair.family)]
    for group in families:
        random.Random(group[0].family.name).shuffle(group)
    selected = sorted(pairs, key=lambda pair: next(group.index(pair) for group in families if pair in group))[:count]
    return [pair for pair in pairs if pair in selected]


class Project:
    """A repository whose plugin has known faults. Each change overwrites the same plugin file."""

    def __init__(
        self, injector: FaultInjector, family: FaultFamily, known: Sequence[Fault], cases: int = CASES
    ) -> None:
        self._injector, self._family, self._known, self._cases = injector, family, known, cases
        self._directory = injector.create_directory()

    def run_check(self, *new: Fault, **options: Any) -> Result:
        candidate = self._injector.write_plugin(self._directory / "plugin", self._family, [*self._known, *new])
        # Use an empty root, so that repros saved by earlier runs do not affect the result.
        root = self._injector.create_directory()
        return turncheck.run(candidate, name="plugin", root=root, cases=self._cases, **self._family.options, **options)

    def copy_without_known_faults(self) -> "Project":
        return Project(self._injector, self._family, [], self._cases)

    def run_against_base(self, *new: Fault, seed: int) -> Result:
        return self.run_check(
            *new, against=self._injector.write_plugin(self._directory / "base", self._family, self._known), seed=seed
        )

    @cached_property
    def _baseline(self) -> Path:
        self.run_check(baseline=(path := self._directory / "baseline.json"), update_baseline=True, seed=1)
        return path

    def run_with_baseline(self, *new: Fault, **options: Any) -> Result:
        return self.run_check(*new, baseline=self._baseline, **options)

    @cached_property
    def unchanged_result(self) -> Result:
        return self.run_with_baseline()

    def has_new_finding(self, result: Result) -> bool:
        """Return True if `result` has a finding id that is absent from `unchanged_result`."""
        return bool(
            {finding.id for finding in result.findings} - {finding.id for finding in self.unchanged_result.findings}
        )


def format_result(result: Result) -> str:
    lines = [
        f"{title} {finding.rule}: "
        f"{turncheck.notate(finding.original or finding.input, result.setting.lane or 'messages')}"
        if result.setting.kind in ("rewrite", "repair")
        else f"{title} {finding.rule}: {turncheck.notate(finding.input)}"
        for title, findings in (("new", result.findings), ("known", result.known))
        for finding in findings
    ]
    params = [finding.params or "" for finding in (*result.findings, *result.known)]
    lines = [f"{line[:160]} {case_params}".rstrip() for line, case_params in zip(lines, params, strict=True)]
    lines += [f"stale {entry}" for entry in result.stale] + ([f"error: {result.error}"] if result.error else [])
    return "\n      ".join([f"exit {result.status}, seed {result.seed}", *lines])


class Scoreboard:
    def __init__(self) -> None:
        self._outcomes: dict[str, list[bool]] = defaultdict(list)

    def record_outcome(self, measure: str, name: object, passed: bool, result: Result) -> None:
        self._outcomes[measure].append(passed)
        if not passed:
            print(f"  MISS {measure}: {name}: {format_result(result)}", flush=True)

    def __str__(self) -> str:
        return "\n".join(
            f"{measure}: {sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.1%})"
            for measure, outcomes in sorted(self._outcomes.items())
        )


def _measure_known_fault(project: Project, name: str, measures: Collection[str], score: Scoreboard) -> None:
    if "single" in measures:
        result = project.run_check(seed=1)
        score.record_outcome("one fault is one finding", name, len(result.findings) == 1, result)
    if "steady-baseline" in measures:
        score.record_outcome(
            "unchanged, passes on the baseline's seed",
            name,
            project.unchanged_result.status == 0,
            project.unchanged_result,
        )
    for seed in OTHER_SEEDS:
        if "steady-baseline" in measures:
            result = project.run_with_baseline(seed=seed)
            score.record_outcome(
                "unchanged, passes with the baseline on another seed", name, result.status == 0, result
            )
        if "steady-against" in measures or ("against" in measures and seed == OTHER_SEEDS[0]):
            result = project.run_against_base(seed=seed)
            score.record_outcome("unchanged, passes with --against", name, result.status == 0, result)


def _measure_pair(project: Project, pair: FaultPair, measures: Collection[str], score: Scoreboard) -> None:
    def record_detection(title: str, detected: bool, result: Result) -> None:
        score.record_outcome(title + ", known fault always on" * pair.known.always_on, pair, detected, result)
        if not detected and not project.copy_without_known_faults().run_check(pair.new, seed=result.seed).findings:
            print("      not masked: this seed also misses the new fault without the known one", flush=True)

    if "against" in measures:
        result = project.run_against_base(pair.new, seed=2)
        record_detection("fails with --against", bool(result.findings), result)
    if "baseline" in measures:
        result = project.run_with_baseline(pair.new)
        record_detection("fails with the baseline", project.has_new_finding(result), result)


def _iter_five_fault_sets(injector: FaultInjector, family: FaultFamily) -> Iterator[list[Fault]]:
    """Yield up to 2 sets of 5 pairwise independent faults of `family`.

    With all faults of a set enabled, the plugin fails on the witness of each.
    """
    seen = set()
    for seed in range(2):
        faults = [fault for fault in family.faults if not fault.always_on]
        random.Random(seed).shuffle(faults)
        fault_set: list[Fault] = []
        for fault in faults:
            if len(fault_set) < 5 and all(injector.are_independent(family, fault, other) for other in fault_set):
                fault_set.append(fault)
        if (
            len(fault_set) == 5
            and frozenset(fault_set) not in seen
            and all(injector.fails_on_witness(family, fault_set, member) for member in fault_set)
        ):
            seen.add(frozenset(fault_set))
            yield fault_set


def measure_fault_pairs(
    injector: FaultInjector, pairs: Sequence[FaultPair], measures: Collection[str] = MEASURES, cases: int = CASES
) -> None:
    score, counted = Scoreboard(), []
    for (family, known), group in groupby(pairs, lambda pair: (pair.family, pair.known)):
        project = Project(injector, family, [known], cases)
        _measure_known_fault(project, f"{family.name} {known.name}", measures, score)
        for pair in group if {"against", "baseline"} & {*measures} else ():
            if injector.is_valid_pair(*pair):
                counted.append(pair)
                _measure_pair(project, pair, measures, score)
    for family in dict.fromkeys(pair.family for pair in pairs) if "five" in measures else ():
        for fault_set in _iter_five_fault_sets(injector, family):
            result = Project(injector, family, fault_set, cases).run_check(seed=1)
            name = f"{family.name} {' + '.join(fault.name for fault in fault_set)}"
            score.record_outcome("five faults are five findings or more", name, len(result.findings) >= 5, result)
    similar_count = sum(pair.is_similar for pair in counted)
    print(f"{len(counted)} of {len(pairs)} pairs counted, {similar_count} with similar faults; {cases} cases per run")
    print(score, flush=True)


def measure_changes(injector: FaultInjector, changes: Sequence[Change], cases: int = CASES) -> None:
    """Print how many `changes` get the expected `--against` result: failure for a regression, success otherwise."""
    score = Scoreboard()
    for change in changes:
        result = run_change(injector, change, cases)
        title = "a moved fault fails with --against" if change.is_regression else "a refactor passes with --against"
        score.record_outcome(title, change, change.is_expected(result), result)
    print(score, flush=True)


def check_witnesses(injector: FaultInjector, pairs: Sequence[FaultPair]) -> None:
    """Print each new fault in `pairs` whose witness fails with no fault enabled, or passes with that fault enabled.

    The measurement would otherwise exclude its pairs without a message.
    """
    faults = dict.fromkeys((pair.family, pair.new) for pair in pairs)
    invalid = [f"{family.name} {new.name}" for family, new in faults if injector.fails_on_witness(family, [], new)]
    invalid += [
        f"{family.name} {new.name}" for family, new in faults if not injector.fails_on_witness(family, [new], new)
    ]
    if invalid:
        print(f"  INVALID WITNESS: {', '.join(invalid)}", flush=True)


def measure_pair_sample(environment: BenchmarkEnvironment, fraction: float = 1) -> None:
    """Print the detection scores for a seeded sample of `fraction` of the fault pairs, and for `CHANGES`."""
    injector, planned = FaultInjector(environment.directory), [*iter_fault_pairs()]
    planned = sample_pairs(planned, ceil(fraction * len(planned)))
    check_witnesses(injector, planned)
    measure_fault_pairs(injector, planned)
    measure_changes(injector, CHANGES)


def main() -> None:
    parser = argparse.ArgumentParser(description="Inject pairs of a known and a new fault, and test the gate.")
    parser.add_argument("words", nargs="*", metavar="WORD", help="select pairs whose names contain every WORD")
    parser.add_argument("--sample", type=int, metavar="N", help="keep a seeded sample of N pairs, and no changes")
    parser.add_argument(
        "--only",
        action="append",
        choices=MEASURES,
        help="take this measure; may be repeated. `against` includes the changes, and `steady-against` on one seed",
    )
    parser.add_argument("--cases", type=int, default=CASES)
    parser.add_argument("--list", action="store_true", help="print the pairs' names, and run nothing")
    arguments = parser.parse_args()
    selected = [pair for pair in iter_fault_pairs() if all(word in str(pair) for word in arguments.words)]
    selected = sample_pairs(selected, arguments.sample) if arguments.sample else selected
    measures = arguments.only or MEASURES
    changes = [change for change in CHANGES if all(word in str(change) for word in arguments.words)]
    changes = changes if "against" in measures and not arguments.sample else []
    if not selected and not changes:
        parser.error("no pair name contains every WORD; --list prints the names")
    if arguments.list:
        print(*selected, *changes, sep="\n")
        return
    with TemporaryDirectory() as directory:
        injector = FaultInjector(Path(directory))
        if selected:
            check_witnesses(injector, selected)
            measure_fault_pairs(injector, selected, measures, arguments.cases)
        if changes:
            measure_changes(injector, changes, arguments.cases)


if __name__ == "__main__":
    main()
