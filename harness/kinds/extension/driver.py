"""The driver for a real host's own session, which runs in a worker with or without extensions."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import NamedTuple

from turncheck.harness.conversation.driver import STEP_TIMEOUT_FACTOR, Driver
from turncheck.harness.conversation.mock_model import MockModel, build_turn_response
from turncheck.harness.kinds.extension.conversations import Records
from turncheck.harness.kinds.extension.options import ExtensionOptions
from turncheck.harness.kinds.extension.process_setup import install_subagent_command
from turncheck.harness.kinds.extension.queries import QueryHandler
from turncheck.harness.kinds.extension.query_server import serve_queries
from turncheck.harness.mock_server.inline_replies import build_inline_reply
from turncheck.harness.mock_server.model_responses import NativeResponse, compute_signature
from turncheck.harness.workers.hosts import Host, HostModule
from turncheck.harness.workers.jobs import ExecutionOptions, Job
from turncheck.harness.workers.runners import PendingReply
from turncheck.harness.workers.scratch_home import resolve_home_directory
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.oracles.models import get_real_host_name
from turncheck.strategies.lanes import Lane, get_base_dialect, get_lane
from turncheck.strategies.lanes.host_items import MESSAGE_ITEM_FLAGS, build_native_items
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.model_params import get_case_model
from turncheck.strategies.model.rows import Entry, Row, get_call_key
from turncheck.strategies.model.vocabulary import TOOL_NAMES
from turncheck.strategies.scripts import faults
from turncheck.strategies.scripts.message_steps import AppendMessages, Reply
from turncheck.strategies.scripts.scheduled_steps import STEP_TYPES, AgentStep, EnvironmentStep, SwitchProvider
from turncheck.strategies.scripts.script import Script
from turncheck.strategies.scripts.session_builder import expand_for_session
from turncheck.strategies.scripts.step import ModelStep, Step

#: Each session and each load of an extension leaks memory, so a worker that exceeds this size is restarted.
_MAX_MEMORY_BYTES = 1_500_000_000
_MINUTE_MS = 60_000
#: The output of `restart.ts` for a conversation that needs a new process. A new process runs at least one.
_RESTART_OUTPUT = {"value": {"needsRestart": True}}
#: The kinds of step that `conversation.ts` applies without a case of their own.
_STEP_FLAGS = {"isEnvironment": EnvironmentStep, "isModelStep": ModelStep}
#: The lanes that a conversation can switch to. The others need a login or their own transport.
_SWITCHABLE_LANES = ("anthropic", "responses", "google", "chat")


class SessionJob(NamedTuple):
    """One conversation in the form that `driver.ts` takes."""

    #: Serialized steps. The `line` of each is its index among the expanded steps of the script.
    steps: Sequence[Entry]
    start_time_ms: int
    usage: float = 0
    is_control: bool = False
    #: The model to start with, if it is not the default one, and the lane that `SwitchProvider` switches to.
    model: str | None = None
    other_lane: Lane | None = None
    #: Whether it may keep the extension's modules and files from the previous conversation.
    reuses_modules: bool = False

    @property
    def setting(self) -> Entry:
        called_tools = (result["toolName"] for step in self.steps for result in step.get("results", ()))
        tools = [*dict.fromkeys((*TOOL_NAMES, *called_tools))]
        models = {"model": self.model, "otherModels": self.other_lane.models if self.other_lane else ()}
        flags = {"isControl": self.is_control, "reusesModules": self.reuses_modules and not self.is_control}
        return {"time": self.start_time_ms, "usage": self.usage, "tools": tools, **flags, **models}


def _vary_padding(text: str) -> str:
    """Return `text` with a random word for each word of padding. Hosts discard a reply that repeats itself."""
    rng = Random(text.encode(errors="replace"))
    return re.sub(r"(?<=\s)pad(?=\spad)", lambda _: "".join(rng.choices(ascii_lowercase, k=3)), text)


@lru_cache(maxsize=4096)
def _build_turn_reply(lane: Lane, turn: Row, fault: faults.InjectedFault | None, max_output_tokens: int) -> Entry:
    """Return the HTTP reply for `turn`. The result is cached and must not be mutated."""
    reasoning = next(iter(turn.get_parts("reasoning")), None)
    signature = reasoning and compute_signature(reasoning.text or reasoning.signature)
    response = build_turn_response(turn.parts, [*map(get_call_key, turn.get_parts("call"))], signature)
    response.text = _vary_padding(response.text)
    if get_base_dialect(lane) == "responses" and not turn.flags.isdisjoint(MESSAGE_ITEM_FLAGS):
        # The host's own stream code then joins the parts and lifts the reasoning.
        item_ids = [f"msg_{compute_signature(str(item))[-24:]}" for item in enumerate(turn.parts)]
        response = NativeResponse(**dict(response), entries=build_native_items(turn, item_ids))
    return build_inline_reply(lane, response, fault, max_output_tokens)


class SessionDriver(Driver):
    # The other faults reach a session as the failed turns of a history.
    supported_steps = frozenset(STEP_TYPES.values()).difference(
        faults.InjectedFault.__subclasses__(), AgentStep.__subclasses__()
    ) | {
        faults.ContextOverflow,
        faults.BadRequest,
        faults.CancelReply,
    }

    def __init__(
        self, options: ExtensionOptions, lane: Lane, stack: ExitStack, model: MockModel, extensions: Sequence[str] = ()
    ) -> None:
        """Start the host `options.oracle` with the entry files `extensions`. It is stopped when `stack` closes."""
        self.lane, self.queries = lane, QueryHandler(model, lane)
        address = stack.enter_context(serve_queries(self.queries))
        writable_directories = [Path(address["unix"]).parent] if "unix" in address else []
        if extensions and options.recording:
            writable_directories.append(Path(options.recording["folder"]))
        driver_options = {
            "paths": extensions,
            "hostCommands": [*HOSTS],
            "key": lane.history_key,
            "home": resolve_home_directory(options.home, options.root) if extensions else None,
            "asking": address,
            "hooked": model.hook is not None,
            "recording": options.recording if extensions else None,
        }
        label = options.label if extensions else ""
        prepare_environment = partial(install_subagent_command, search_path=options.variables.get("PATH"))
        module = HostModule("live/driver.ts", driver_options, label, writable_directories, prepare_environment)
        # Only a real host has a session.
        oracle = get_real_host_name(options.oracle)
        timeout = options.timeout * STEP_TIMEOUT_FACTOR
        self.host = Host(oracle, lane, stack, model=options.model, root=options.root, module=module, timeout=timeout)

    def expand_script(self, script: Script) -> list[Step]:
        return expand_for_session(script, self.host.messages)

    def serialize_step(self, step: Step, params: Entry | None = None, other_lane: Lane | None = None) -> Entry:
        """Serialize `step` of a case with `params`. A reply is also serialized for `other_lane`, if that is set."""
        if isinstance(step, AppendMessages):
            step = replace(step, messages=self.host.apply_model(Case([*step.messages], params)))
        if not isinstance(step, Reply):
            return step.to_json() | {flag: True for flag, base in _STEP_FLAGS.items() if isinstance(step, base)}
        max_output_tokens = self.host.get_case_record(params)["maxTokens"]
        return {
            "do": step.name,
            "http": _build_turn_reply(self.lane, step.rows[0], step.fault, max_output_tokens),
            "otherHttp": other_lane and _build_turn_reply(other_lane, step.rows[0], step.fault, max_output_tokens),
            "results": [{**result, "toolCallId": result["toolCallId"].partition("|")[0]} for result in step.results],
            "during": [{"message": message, "as": delivery} for message, delivery in step.queued_messages],
            "aborted": step.aborts_tools,
            "takesADay": step.takes_a_day,
        }

    def build_job(
        self, steps: Sequence[Step], start_time_ms: int, usage: float = 0, params: Entry | None = None
    ) -> SessionJob:
        other_lanes = [get_lane(name) for name in _SWITCHABLE_LANES if name != get_base_dialect(self.lane)]
        targets = (other_lanes[step.target % len(other_lanes)] for step in steps if isinstance(step, SwitchProvider))
        other_lane = next(targets, None)
        serialized_steps = [
            self.serialize_step(step, params, other_lane) | {"line": index} for index, step in enumerate(steps)
        ]
        return SessionJob(serialized_steps, start_time_ms, usage, model=get_case_model(params), other_lane=other_lane)

    def build_script_job(self, script: Script, steps: Sequence[Step], params: Entry | None = None) -> SessionJob:
        """Return the job for `steps`, which are the expansion of `script`, on the model that `params` name."""
        # The clock follows the script's timestamps, which are unique for an extension that keeps state across cases.
        start_time_ms = script.history[-1].get("timestamp", 0) + _MINUTE_MS
        return self.build_job(steps, start_time_ms, script.schedule.usage if script.schedule else 0, params)

    def _submit_to_worker(self, jobs: Sequence[SessionJob], execution: ExecutionOptions) -> PendingReply:
        batch = Batch.from_cases(Case([*job.steps], job.setting) for job in jobs)
        columns: list[Entry] = [{"lists": batch.histories}, {"values": batch.params}]
        timeout = execution.timeout and execution.timeout * 2 * STEP_TIMEOUT_FACTOR
        driver_execution = ExecutionOptions(copy_inputs=False, deadline=execution.deadline, timeout=timeout)
        return self.host.runner.submit_job(Job(batch.pool, columns, len(batch), driver_execution))

    def submit_jobs(
        self,
        jobs: Sequence[SessionJob],
        execution: ExecutionOptions = ExecutionOptions(),  # noqa: B008
    ) -> Callable[[], Records]:
        """Submit `jobs` to the worker, and return a function that blocks until their `Records` are available."""
        wait_for_reply = self._submit_to_worker(jobs, execution)

        def collect_records() -> Records:
            reply = wait_for_reply()
            while _RESTART_OUTPUT in reply.outputs:
                index = reply.outputs.index(_RESTART_OUTPUT)
                self.host.runner.reset_state()
                reply = reply.splice(index, self._submit_to_worker(jobs[index:], execution)())
            if self.queries.errors:
                raise self.queries.errors[0]
            records = Records(reply, self.lane)
            last_conversation = records[len(reply.outputs) - 1] if reply.outputs else None
            if last_conversation and last_conversation.memory_bytes > _MAX_MEMORY_BYTES:
                self.host.runner.reset_state()
            return records

        return collect_records
