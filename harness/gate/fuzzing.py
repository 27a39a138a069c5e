"""A long search that resumes earlier ones by first running their repros and their corpus."""

from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any, Literal

from turncheck.harness.gate.checks import Check
from turncheck.harness.gate.repros import is_case_in_domain
from turncheck.harness.gate.run import Run, ignore_event, run_check
from turncheck.reports import storage
from turncheck.reports.events import Listener
from turncheck.reports.findings import DataModel, Result
from turncheck.strategies.model.cases import Batch, Case

#: The number of cases per observed batch that are considered for the corpus.
_SAMPLE_SIZE = 100
_MAX_HISTORY_LENGTH = 30


class Corpus(DataModel):
    """Inputs that together cover every pair of situations that earlier searches reached in one case."""

    version: Literal[1] = 1
    #: The total number of cases in those searches.
    cases: int = 0
    inputs: list[tuple[list[Any], dict[str, Any] | None]] = []


class _CorpusStore:
    def __init__(self, run: Run) -> None:
        self._run = run
        shard_number, shard_count = run.check.shard
        self._path: Path = run.repros.directory / "corpus" / f"{shard_number}-of-{shard_count}.json"
        stored = {path: storage.load_model(Corpus, path, "corpus") for path in sorted(self._path.parent.glob("*.json"))}
        self._stored_case_count = sum(corpus.cases for corpus in stored.values())
        self._shard_case_count = stored[self._path].cases if self._path in stored else 0
        self._pairs: set[tuple[str, ...]] = set()
        self.cases: list[Case] = []
        for path, corpus in stored.items():
            self._add_novel_cases(
                [case for case in map(Case._make, corpus.inputs) if is_case_in_domain(case, run.domain, path)]
            )

    def _add_novel_cases(self, cases: list[Case]) -> None:
        domain = self._run.domain
        for case in cases:
            situations = sorted(
                domain.extract_case_features(domain.lane.parse_history(case.history), case) & domain.situations
            )
            if len(case.history) <= _MAX_HISTORY_LENGTH and (
                new_pairs := set(combinations_with_replacement(situations, 2)) - self._pairs
            ):
                self._pairs |= new_pairs
                self.cases.append(case)

    def update_corpus(self, batch: Batch | None = None) -> None:
        """Add the cases of `batch` that cover a new pair of situations.

        Save the corpus if it grew or `batch` is None.
        """
        previous_size = len(self.cases)
        sample = [batch.get_case(index) for index in range(min(len(batch), _SAMPLE_SIZE))] if batch else []
        self._add_novel_cases(sorted(sample, key=lambda case: len(case.history)))
        if batch is None or len(self.cases) > previous_size:
            corpus = Corpus.model_construct(
                cases=self._shard_case_count + self._run.get_partial_result().cases,
                inputs=[tuple(case) for case in self.cases],
            )
            self._run.repros.write_file(
                self._path.relative_to(self._path.parents[1]), storage.to_json(corpus, indent=None)
            )

    @property
    def note(self) -> str:
        total = self._stored_case_count + self._run.get_partial_result().cases
        return f"The corpus holds {len(self.cases):,} inputs, from {total:,} transcripts in all runs."


def fuzz_check(check: Check, listener: Listener = ignore_event) -> Result:
    def run_fuzzing(run: Run) -> None:
        corpus_store = _CorpusStore(run)
        run.replay_saved()
        run.evaluate_cases(list(corpus_store.cases))
        run.run_search(corpus_store.update_corpus)
        corpus_store.update_corpus()
        run.add_note(corpus_store.note)

    return run_check(check, listener, run_fuzzing)
