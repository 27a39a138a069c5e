"""Turns the engine's reduced cases into findings: clusters them, saves their repros and announces them."""

from collections.abc import Sequence

from turncheck.harness.gate.baselining import BaselineManager
from turncheck.harness.gate.finding_builder import add_host_rules, build_finding, build_variants
from turncheck.harness.gate.repros import ReproStore
from turncheck.harness.kinds.base.kind import Kind
from turncheck.reports.cases import ReducedCase
from turncheck.reports.clustering import Cluster, cluster_cases, find_similar_case
from turncheck.reports.events import FailureConfirmed, FindingSaved, Listener
from turncheck.reports.failure_rates import FailureSample, estimate_failure_rates
from turncheck.reports.findings import Finding


class FindingCollector:
    def __init__(self, kind: Kind, repros: ReproStore, baseline: BaselineManager, listener: Listener) -> None:
        self._kind, self._repros, self._baseline, self._listener = kind, repros, baseline, listener
        self._cases: list[ReducedCase] = []
        self.clusters: list[Cluster] = []
        #: The saved finding of each case that is or was the primary case of a cluster, by id.
        self._findings: dict[str, Finding] = {}
        #: The failures that are saved in their unshrunk form and have no shrunk form yet.
        self._unshrunk_cases: list[ReducedCase] = []

    @property
    def finding_count(self) -> int:
        return len(self.clusters) + len(self._unshrunk_cases)

    def handle_confirmed_case(self, unshrunk: ReducedCase) -> None:
        self._unshrunk_cases.append(unshrunk)
        # If the failure is the replay of a saved repro, that file is already the better one.
        finding = self._repros.save_finding(build_finding(self._kind, unshrunk), overwrite=False)
        self._listener(FailureConfirmed(finding))

    def handle_shrunk_case(self, reduced: ReducedCase) -> None:
        # The search for host rules may call the candidate, so the case is stored first in case of an interrupt.
        self._cases.append(reduced)
        self._cases[-1] = add_host_rules(self._kind, reduced)
        self._save_clusters()
        self._delete_unshrunk_repros([unshrunk for unshrunk in self._unshrunk_cases if unshrunk.key == reduced.key])

    def _save_clusters(self) -> None:
        self.clusters = cluster_cases(self._cases)
        for primary, _ in self.clusters:
            if primary.id not in self._findings:
                similar_known = find_similar_case(primary, self._baseline.known_faults)
                finding = self._repros.save_finding(build_finding(self._kind, primary, similar_known))
                self._findings[primary.id] = finding
                self._listener(FindingSaved(finding))

    def _delete_unshrunk_repros(self, cases: list[ReducedCase]) -> None:
        self._unshrunk_cases = [unshrunk for unshrunk in self._unshrunk_cases if unshrunk not in cases]
        for finding_id in {unshrunk.id for unshrunk in cases} - self._findings.keys():
            self._repros.delete_repro(finding_id)

    def build_findings(
        self, unfinished_cases: Sequence[ReducedCase], samples: Sequence[FailureSample], case_count: int
    ) -> list[Finding]:
        """Return one finding per cluster, including `unfinished_cases`, and delete superseded repros.

        Call no worker.
        """
        self._cases += unfinished_cases
        self._save_clusters()
        self._delete_unshrunk_repros(self._unshrunk_cases)
        for finding_id in self._findings.keys() - {cluster.primary.id for cluster in self.clusters}:
            self._repros.delete_repro(finding_id)
        failure_rates = estimate_failure_rates(self.clusters, samples, case_count)
        return [
            self._findings[primary.id].model_copy(
                update={
                    "variants": build_variants(self._kind, primary, variants),
                    "share": failure_rates.get(primary.id),
                }
            )
            for primary, variants in self.clusters
        ]
