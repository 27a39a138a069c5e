"""Measure the agent kind: planted faults, false alarms, and its request rate relative to the adapter's bare loop."""

import asyncio
import runpy
import subprocess
import sys
import time
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

from arena import ROOT, BenchmarkEnvironment

import turncheck
from turncheck.harness.mock_server.delivery import OutgoingResponse, build_response_body, encode_response
from turncheck.harness.mock_server.incoming_requests import IncomingRequest
from turncheck.harness.mock_server.model_responses import ModelResponse, ToolCall
from turncheck.harness.mock_server.server import run_server

_SMALL_AGENT = ROOT / "tests" / "candidates" / "agent.py"
_TIMED_ADAPTERS = (_SMALL_AGENT, ROOT / "examples" / "agents" / "pydantic_ai_agent.py")
_SOUND_CASES, _TIMED_SECONDS = 20_000, 20
#: Each prompt of the bare loop takes two requests, and a generated conversation has about eight.
_PROMPTS_PER_SESSION = 4


async def _answer_request(incoming: IncomingRequest) -> OutgoingResponse:
    is_prompt = incoming.json_body["messages"][-1]["role"] == "user"
    response = (
        ModelResponse(calls=[ToolCall(name="read", arguments={"path": "a"})]) if is_prompt else ModelResponse(text="ok")
    )
    return encode_response(incoming, build_response_body(incoming, response))


async def _measure_bare_rate(adapter: str, base_url: str, directory: str) -> float:
    """Return the requests per second of `adapter` in sessions without faults, checks or restarts."""

    async def call_tool(name: str, arguments: object) -> str:
        return "output"

    create_session = runpy.run_path(adapter)["create_session"]
    request_count, start_time = 0, time.monotonic()
    while (seconds := time.monotonic() - start_time) < _TIMED_SECONDS:
        state_directory = mkdtemp(dir=directory)
        fields = {"base_url": base_url, "api_key": "key", "model": "gpt-5.5", "session_id": state_directory}
        send = create_session(SimpleNamespace(**fields, state_directory=state_directory, call_tool=call_tool))
        for _ in range(_PROMPTS_PER_SESSION):
            await send("question")
        request_count += 2 * _PROMPTS_PER_SESSION
    return request_count / seconds


def measure_request_rates(directory: Path) -> None:
    for adapter in _TIMED_ADAPTERS:
        with run_server(_answer_request) as url:
            command = [sys.executable, __file__, str(adapter), f"{url}/v1", str(directory)]
            bare_rate = float(subprocess.run(command, capture_output=True, check=True).stdout)
        result = turncheck.run(str(adapter), kind="agent", budget=_TIMED_SECONDS, seed=1, root=mkdtemp(dir=directory))
        rate = (result.effects["step request"] + result.effects["beside"]) / result.seconds
        print(
            f"{adapter.name}: {rate:,.0f} requests/s, bare loop {bare_rate:,.0f}: {rate / bare_rate:.2f}x", flush=True
        )


def measure_fault_detection(directory: Path) -> None:
    for fault, rule in runpy.run_path(str(_SMALL_AGENT))["RULE_BY_FAULT"].items():
        result = turncheck.run(f"{_SMALL_AGENT}:{fault}", kind="agent", cases=200, root=mkdtemp(dir=directory))
        print(f"{fault:32}", "found" if rule in {finding.rule for finding in result.findings} else "missed", flush=True)


def measure_false_alarms(environment: BenchmarkEnvironment) -> None:
    result = turncheck.run(str(_SMALL_AGENT), kind="agent", cases=_SOUND_CASES, root=mkdtemp(dir=environment.directory))
    print(
        f"sound: {len(result.findings)} findings in {result.compared:,} conversations", result.error or "", flush=True
    )


def measure_agents(environment: BenchmarkEnvironment) -> None:
    for measure in (measure_request_rates, measure_fault_detection):
        measure(environment.directory)


if __name__ == "__main__":
    print(asyncio.run(_measure_bare_rate(*sys.argv[1:])))
