"""The fence kind: the candidate must accept the host's request body and refuse a tampered body."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import cache
from typing import TypeAlias

from turncheck.harness.engine.outcome import ExerciseRequirement
from turncheck.harness.kinds.base.host_kind import HostKind
from turncheck.harness.kinds.base.host_rules import RefusalExplainer
from turncheck.harness.kinds.base.kind import RowCache, Trial
from turncheck.harness.kinds.base.runtime_violations import normalize_throw_site
from turncheck.harness.kinds.options import KindOptions
from turncheck.harness.workers.jobs import ExecutionOptions, Job, Reply
from turncheck.oracles.masking import mask_message
from turncheck.oracles.properties.tampering import TAMPER_MODES, get_tamper_target, tamper_history
from turncheck.oracles.verdicts import (
    HOST_FAILURE_SKIP,
    Evidence,
    Failure,
    Pass,
    Side,
    Verdict,
    build_verdict,
)
from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.case_params import ChoiceParams
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.rows import Entry, History, Json

#: A request body without its history, the host's history, and the tampered history (None if not tampered).
_Payload: TypeAlias = tuple[Entry, History, History | None]


def _get_refusal_reason(reply: Reply, index: int) -> str | None:
    """Return the fence's refusal reason for case `index`, or None if its output is falsy or an empty list."""
    if isinstance(output := reply.outputs[index], list):
        reason = output and (reply.get_entry(output[0]) or "a list of complaints")
    else:
        reason = output.get("error") or output.get("opaque") or output.get("value")
    if isinstance(reason, dict):
        reason = " ".join(value for value in reason.values() if isinstance(value, str)) or reason
    return str(reason)[:400] if reason else None


class Fence(HostKind):
    expected_signature = "(messages, model, payload) -> a falsy value to accept the payload, else a reason"
    needs_wire_lane = True
    may_throw = True
    # Refusing a tampered body proves nothing if the fence also refuses the untampered body.
    exercise_requirement = ExerciseRequirement(
        0.05,
        "the fence accepts fewer than 5% of the host's unmodified requests",
        "run without --ignore and without a baseline to see the refusals",
    )

    def __init__(self, options: KindOptions, stack: ExitStack) -> None:
        super().__init__(options, stack)
        self.candidate = self._open_candidate()
        self.host = self._open_host(options.oracle, live=True)
        self.domain = self._build_host_domain(ChoiceParams("tamper", TAMPER_MODES, default_probability=0.5), 512)
        self.oracle_description = self.host.description
        self.explainer = RefusalExplainer(self.host, self._is_passing_input, self._is_accepted)
        self._submit_latest: Callable[[], object] = list

    def _build_payloads(self, batch: Batch, host_reply: Reply) -> list[_Payload]:
        rows, inputs = RowCache(host_reply, self.lane.parse_entry), RowCache(host_reply, self.host.messages.parse_entry)
        payloads: list[_Payload] = []
        for index, output in enumerate(host_reply.outputs):
            if "list" not in output:
                payloads.append(({}, [], None))
                continue
            host_history, tamper_method = (
                host_reply.get_entries(output["list"]),
                (batch.params[index] or {}).get("tamper"),
            )
            user_entry_indexes = (
                [entry_index for entry_index in batch.histories[index] if batch.pool[entry_index]["role"] == "user"]
                if tamper_method
                else []
            )
            user_texts = {part.text for row in inputs.get_rows(user_entry_indexes) for part in row.get_parts("text")}
            payloads.append(
                (
                    host_reply.get_entry(output["rest"]),
                    host_history,
                    tamper_method
                    and tamper_history(
                        tamper_method, self.lane, host_history, rows.get_rows(output["list"]), user_texts
                    ),
                )
            )
        return payloads

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], Trial]:
        batch, model_column = self.host.apply_models(batch)
        pending_host_reply = self.host.runner.submit_job(
            self.host.build_job(batch.pool, batch.histories, execution, full_body=True, model_column=model_column)
        )

        @cache
        def submit_to_fence() -> Callable[[], Trial]:
            return self._submit_payloads(
                batch, model_column, execution, self._build_payloads(batch, pending_host_reply())
            )

        def collect_trial() -> Trial:
            pending_trial = submit_to_fence()
            # Queue the next batch first, so that the fence runs while this batch is evaluated.
            self._submit_latest()
            return pending_trial()

        self._submit_latest = submit_to_fence
        return collect_trial

    def _submit_payloads(
        self, batch: Batch, model_column: Entry, execution: ExecutionOptions, payloads: list[_Payload]
    ) -> Callable[[], Trial]:
        case_count = len(payloads)
        cases = [batch.get_case(index) for index in range(case_count)] + [
            Case(host_history if tampered_history is None else tampered_history)
            for _, host_history, tampered_history in payloads
        ]
        combined_batch = Batch.from_cases(cases)
        body = {
            "lists": combined_batch.histories[case_count:],
            "values": [body_settings for body_settings, _, _ in payloads],
            "key": self.lane.history_key,
        }
        columns: list[Json] = [{"lists": combined_batch.histories[:case_count]}, model_column, body]
        pending = self.candidate.submit_job(Job(combined_batch.pool, columns, case_count, execution))

        def collect_trial() -> Trial:
            reply = pending()
            return reply, lambda index: self._evaluate_case(reply, index, *payloads[index], batch.params[index])

        return collect_trial

    def _evaluate_case(
        self,
        reply: Reply,
        index: int,
        body_settings: Entry,
        host_history: History,
        tampered_history: History | None,
        params: Entry | None,
    ) -> Verdict:
        if not body_settings:
            return HOST_FAILURE_SKIP
        output, reason = reply.outputs[index], _get_refusal_reason(reply, index)
        if (reason is None) == (tampered_history is None):
            return Pass.IDLE if reason else Pass.OK
        host_side = Side(f"host {self.host.title}", self.lane.parse_history(host_history))
        if tampered_history is None:
            throw_location = normalize_throw_site(output.get("place", "")) if isinstance(output, dict) else ""
            refusal_violation = Violation.from_rule(
                "false-refusal",
                Symptom("refused", throw_location, mask_message(str(reason))),
                f"the fence refuses: {reason}",
            )
            return Failure({refusal_violation: Evidence([host_side], reason, host_history)}, exercised=False)
        tamper_method = (params or {})["tamper"]
        detail = f"the body was tampered with ({tamper_method}), and the fence accepts it"
        acceptance_violation = Violation.from_rule(
            "false-accept", Symptom("accepted", "", get_tamper_target(tamper_method)), detail
        )
        return build_verdict(
            [acceptance_violation], Evidence([host_side, Side("tampered", self.lane.parse_history(tampered_history))])
        )

    def get_output_key(self, reply: Reply, index: int) -> Hashable:
        return _get_refusal_reason(reply, index) is None

    def _is_accepted(self, case: Case, host_history: History) -> bool:
        messages, model, body = self.build_arguments(case)
        columns = [{"value": value} for value in (messages, model, {**body, self.lane.history_key: host_history})]
        reply = self.candidate.submit_job(Job([], columns, 1, ExecutionOptions()))()
        return _get_refusal_reason(reply, 0) is None

    def build_arguments(self, case: Case) -> list[Json]:
        batch, model_column = self.host.apply_models(Batch.from_cases([case]))
        host_reply = self.host.runner.submit_job(
            self.host.build_job(
                batch.pool, batch.histories, ExecutionOptions(), full_body=True, model_column=model_column
            )
        )()
        ((body_settings, host_history, tampered_history),) = self._build_payloads(batch, host_reply)
        return [
            *super().build_arguments(case),
            {**body_settings, self.lane.history_key: host_history if tampered_history is None else tampered_history},
        ]
