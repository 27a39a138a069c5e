"""Runners execute a kind's jobs, either in this process or in a monitored worker that is restarted on failure."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from turncheck.harness.workers.codec import decode_json
from turncheck.harness.workers.job_execution import execute_job
from turncheck.harness.workers.jobs import Job, Reply
from turncheck.harness.workers.process import ProcessExitedError, WorkerProcess
from turncheck.oracles.activity import track_activity
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.rows import Entry, Json

#: A function that waits for the reply to a submitted job.
PendingReply: TypeAlias = Callable[[], Reply]

_POLL_INTERVAL_SECONDS = 0.05
LOAD_TIMEOUT_SECONDS = 120
#: The first call may take longer because of lazy imports or compilation.
_FIRST_CALL_TIMEOUT_SECONDS = 12


def _format_activity(process: WorkerProcess) -> str:
    return f", while waiting for {activity}" if (activity := process.read_activity()) else ""


def _receive_with_activity(process: WorkerProcess) -> bytes | None:
    """Return the next reply of `process`, or None after `_POLL_INTERVAL_SECONDS`. Track its activity while polling."""
    if not (activity := process.read_activity()):
        return process.receive_reply(_POLL_INTERVAL_SECONDS)
    with track_activity(f"waiting for {activity}"):
        return process.receive_reply(_POLL_INTERVAL_SECONDS)


class Runner(ABC):
    @abstractmethod
    def submit_job(self, job: Job) -> PendingReply: ...

    def wait_until_ready(self) -> Entry:
        """Wait until the runner has loaded, and return the metadata that it reports."""
        return {}

    def reset_state(self) -> bool:
        """Discard the state from earlier calls. Return False if that is not supported."""
        return False

    def close(self) -> None:
        return


class InProcessRunner(Runner):
    """Runs a function in this process, without a timeout."""

    def __init__(self, function: Callable[..., Json], *, trusted: bool = False, recording: Entry | None = None) -> None:
        self._execute_job: Callable[[Entry], Entry] = partial(execute_job, function, trusted=trusted)
        if recording:
            from turncheck.harness.workers.coverage_recorder import CoverageRecorder

            self._execute_job = CoverageRecorder(recording).measure_block()(self._execute_job)

    def submit_job(self, job: Job) -> PendingReply:
        return lambda: Reply(job.pool, self._execute_job(job.fields))


class Worker(Runner):
    def __init__(
        self,
        start_process: Callable[[], WorkerProcess],
        get_load_error: Callable[[Entry], TurncheckError | None],
        timeout: float,
    ) -> None:
        """Start the process. `get_load_error` maps the metadata reported on load to an error, or to None."""
        self._start_process = start_process
        self._get_load_error = get_load_error
        self._timeout = timeout
        self._first_call_duration: float | None = None
        self._process: WorkerProcess | None = start_process()
        self._info: Entry = {}
        self._replies: dict[int, bytes] = {}

    def wait_until_ready(self) -> Entry:
        self._process = process = self._process or self._start_process()
        if process.received_count == 0:
            try:
                self._info = self._wait_until_loaded(process)
            except ProcessExitedError as exit_error:
                self._info = {"error": f"{exit_error} while it loaded", "printed": process.get_output()}
            if error := self._get_load_error(self._info | {"printed": process.get_output()}):
                self.close()
                raise error
        return self._info

    @staticmethod
    def _wait_until_loaded(process: WorkerProcess) -> Entry:
        deadline = time.monotonic() + LOAD_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if data := _receive_with_activity(process):
                info: Entry = json.loads(data)
                return info
        return {"error": f"it did not load within {LOAD_TIMEOUT_SECONDS} s{_format_activity(process)}"}

    def reset_state(self) -> bool:
        self.close()
        # The new process loads while the caller restarts other workers.
        self._process = self._start_process()
        return True

    def close(self) -> None:
        process, self._process = self._process, None
        self._replies.clear()
        if process:
            process.close()

    def submit_job(self, job: Job) -> PendingReply:
        self.wait_until_ready()
        assert self._process is not None
        return partial(self._collect_reply, job, self._process, self._process.send_job(job.encoded, job.function))

    def _collect_reply(self, job: Job, process: WorkerProcess, ticket: int) -> Reply:
        while process is self._process and ticket not in self._replies:
            is_current_job = process.received_count == ticket
            index, fatal_output = self._wait_for_reply(process, job if is_current_job else None)
            if fatal_output:
                self.close()
                if is_current_job:
                    return self._build_partial_reply(job, index, fatal_output)
        if process is not self._process:
            return self.submit_job(job)()
        return Reply(job.pool, decode_json(self._replies.pop(ticket)))

    def _wait_for_reply(self, process: WorkerProcess, job: Job | None) -> tuple[int, Entry | None]:
        """Wait for the next reply of `process`, subject to the timeout of `job`, and store it in `_replies`.

        Return the current case index, and a fatal output if the process exited or timed out (else None).
        """
        case_timeout = (job and job.execution.timeout) or self._timeout * (1 + (len(job.pool) if job else 0) / 10_000)
        is_first_job = process.received_count == 1
        index, step_count, start_time = -1, 0, time.monotonic()
        last_progress_time = start_time
        while True:
            try:
                data = (
                    process.receive_reply(_POLL_INTERVAL_SECONDS)
                    if time.monotonic() - last_progress_time < 1
                    else _receive_with_activity(process)
                )
            except ProcessExitedError as exit_error:
                return process.read_progress()[0], {
                    "fatal": "crash",
                    "error": str(exit_error),
                    "printed": process.get_output(),
                }
            now = time.monotonic()
            if data is not None:
                self._replies[process.received_count - 1] = data
                self._first_call_duration = (
                    now - start_time if self._first_call_duration is None else self._first_call_duration
                )
                return index, None
            if (progress := process.read_progress()) != (index, step_count):
                (index, step_count), last_progress_time = progress, now
            timeout = case_timeout if index >= 0 else max(self._timeout * 4, _FIRST_CALL_TIMEOUT_SECONDS)
            if is_first_job and index == 0:
                timeout += (
                    _FIRST_CALL_TIMEOUT_SECONDS if self._first_call_duration is None else 2 * self._first_call_duration
                )
            if now - last_progress_time > timeout:
                self._first_call_duration = self._first_call_duration or 0
                return index, {
                    "fatal": "hang",
                    "error": f"no answer within {self._timeout:g} s{_format_activity(process)}",
                }

    def _build_partial_reply(self, job: Job, index: int, fatal_output: Entry) -> Reply:
        """Return a reply with the outputs before case `index`, followed by `fatal_output`.

        An exit between cases, for example from a timer, is attributed to the first case.
        """
        reply = (
            self.submit_job(job.take_first(index))()
            if index > 0
            else Reply(job.pool, {"table": [], "outputs": [], "mutated": []})
        )
        if len(reply.outputs) >= index and not any(
            isinstance(output, dict) and "fatal" in output for output in reply.outputs[-1:]
        ):
            reply.outputs.append(fatal_output)
        return reply
