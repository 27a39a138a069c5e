"""Write candidate files with injected faults, and evaluate them on the hand-written witnesses."""

import json
import re
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from arena import BENCHMARK_DIRECTORY, OMP, BenchmarkEnvironment
from planted import FaultFamily
from plugins import Fault

import turncheck
from turncheck.oracles.hosts import install
from turncheck.oracles.hosts.releases import parse_host_name

_MUTATED_FILE = "src/providers/transform-messages.ts"
_PYTHON = """import sys

sys.path.insert(0, {folder!r})
from planted import build_faulty_plugin

plugin = build_faulty_plugin({family!r}, {names!r})


def candidate(*arguments):
    return plugin(*arguments)
"""
#: Defaults for a witness without params: no tampering and no trimming.
_DEFAULT_PARAMS: dict[str, dict[str, Any]] = {"fence": {"tamper": None}, "rewrite": {"keep": 99, "folds": []}}


class FaultInjector:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._verdicts: dict[tuple[FaultFamily, frozenset[Fault], Fault], bool] = {}
        self._candidates: dict[tuple[FaultFamily, frozenset[Fault]], str] = {}

    def create_directory(self) -> Path:
        return Path(mkdtemp(dir=self._directory))

    @cached_property
    def _environment(self) -> BenchmarkEnvironment:
        return BenchmarkEnvironment(self.create_directory())

    @cached_property
    def _host_source(self) -> str:
        path = install.locate_host(parse_host_name(OMP), self._directory).directory.parent / "pi-ai" / _MUTATED_FILE
        completed = subprocess.run(
            [install.ensure_bun(), str(BENCHMARK_DIRECTORY / "mutate.ts"), str(path)], capture_output=True, check=True
        )
        return str(json.loads(completed.stdout)["source"])

    def _build_mutant_source(self, faults: Sequence[Fault]) -> str:
        lines = self._host_source.split("\n")
        omitted = {
            [index for index, line in enumerate(lines) if line.strip().startswith(start)][occurrence]
            for start, occurrence in (fault.omitted_statement for fault in faults if fault.omitted_statement)
        }
        source = "\n".join(";" if index in omitted else line for index, line in enumerate(lines))
        patch = {"filter": re.escape(Path(_MUTATED_FILE).name) + "$", "source": source}
        return self._environment.write_candidate(OMP, patch=patch).read_text(encoding="utf-8")

    def write_plugin(self, stem: Path, family: FaultFamily, faults: Sequence[Fault]) -> str:
        """Write the plugin of `family` with `faults` to `stem` plus a suffix, and return its candidate specifier."""
        if family.plugin is None:
            stem.with_suffix(".ts").write_text(self._build_mutant_source(faults), encoding="utf-8")
            return f"{stem}.ts"
        text = _PYTHON.format(
            folder=str(BENCHMARK_DIRECTORY.resolve()), family=family.name, names=[fault.name for fault in faults]
        )
        stem.with_suffix(".py").write_text(text, encoding="utf-8")
        return f"{stem}.py:candidate"

    def commit_files(self, directory: Path) -> None:
        """Initialize a git repository in `directory`, and commit all of its files."""
        settings = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "--all"], ["commit", "--message", "base"]):
            subprocess.run(["git", *settings, *arguments], cwd=directory, capture_output=True, check=True)

    def fails_on_witness(self, family: FaultFamily, faults: Sequence[Fault], witness_fault: Fault) -> bool:
        """Return True if the plugin with `faults` fails on the witness of `witness_fault`."""
        plugin = family, frozenset(faults)
        if plugin not in self._candidates:
            # `assert_case` caches a loaded candidate, so each fault set needs a distinct path.
            self._candidates[plugin] = self.write_plugin(self.create_directory() / "plugin", family, faults)
        if (key := (*plugin, witness_fault)) not in self._verdicts:
            history = turncheck.parse(witness_fault.witness, family.options.get("lane", "messages"))
            history = witness_fault.edit_witness(history) if witness_fault.edit_witness else history
            params = {**_DEFAULT_PARAMS.get(family.options["kind"], {}), **(witness_fault.params or {})}
            try:
                turncheck.assert_case(self._candidates[plugin], history, params or None, **family.options)
                self._verdicts[key] = False
            except AssertionError:
                self._verdicts[key] = True
        return self._verdicts[key]

    def is_valid_pair(self, family: FaultFamily, known: Fault, new: Fault) -> bool:
        """Return True if the witness of `new` passes with only `known` enabled, and fails with both.

        No input passes with an `always_on` fault. Those in the catalogue do not change the rest of the output, so for
        them it is sufficient that the witness fails with only `new` enabled.
        """
        if known.always_on:
            return self.fails_on_witness(family, [new], new)
        return not self.fails_on_witness(family, [known], new) and self.fails_on_witness(family, [known, new], new)

    def are_independent(self, family: FaultFamily, first: Fault, second: Fault) -> bool:
        """Return True if the witness of `first` passes with only `second` enabled, and vice versa."""
        return not self.fails_on_witness(family, [first], second) and not self.fails_on_witness(family, [second], first)
