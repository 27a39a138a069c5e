"""Differential test: a probe extension observes the same script in the host's real CLI and under turncheck."""

import fcntl
import json
import os
import pty
import re
import shutil
import struct
import subprocess
import tempfile
import termios
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import pytest

from turncheck.harness.conversation.mock_model import MockModel
from turncheck.harness.gate.checks import build_check
from turncheck.harness.kinds.extension.driver import SessionDriver, SessionJob
from turncheck.harness.kinds.extension.query_server import serve_queries
from turncheck.harness.mock_server.inline_replies import build_inline_reply
from turncheck.harness.mock_server.model_responses import ModelResponse, ToolCall, Usage
from turncheck.harness.workers import isolation
from turncheck.harness.workers.watchdog import spawn_child_process
from turncheck.oracles.hosts import live
from turncheck.oracles.hosts.install import ensure_bun
from turncheck.strategies.lanes import LANES
from turncheck.strategies.scripts.faults import ContextOverflow

PROBE = Path(__file__).parents[1] / "candidates" / "session-probe.ts"
LANE = LANES["responses"]
TIMEOUT = 60
IDLE_TICKS = 6
LONG_TEXT = "This answer is longer than the recent part of the history that a compaction keeps."
OPTIONAL_UI_FIELDS = (
    *("supportsEditor", "composer", "openTerminal", "setOwnedWidget"),
    *("searchSelect", "formDialog", "declinableFormDialog", "approve"),
)
#: What an extension can observe that differs from the real CLI, each with its reason.
KNOWN_DIFFERENCES = {
    "isTTY": "turncheck draws no terminal, and its worker's output is a pipe",
    "env.PI_ANTHROPIC_MESSAGE_THREADS": "OMP must send Anthropic the whole history, since no thread is stored",
    "ctx.sessionModes": "OMP 19's optional control of the modes that its terminal UI implements, such as plan mode",
    "ctx.startLive": "OMP 19's optional voice mode, which its terminal UI implements",
    "env.PI_TERMINAL_OWNER_PID": "OMP 19 sets it in the process that owns a terminal",
    **dict.fromkeys(
        [f"ui.{name}" for name in OPTIONAL_UI_FIELDS], "OMP 19 declares it optional, and it needs a terminal"
    ),
    "env.PI_NO_TITLE": "OMP 19's requests for a session title emit events concurrently with a turn, so both omit them",
    "env.PI_SKIP_VERSION_CHECK": "Pi's CLI derives it from PI_OFFLINE, which is set only under test",
}
#: The count and the position of these events depend on how the stream is buffered.
STREAM_EVENTS = ("message_update", "provider_stream_event", "tool_execution_update")
#: The configuration that makes the real CLI compact a short session, as turncheck's session does.
CONFIG_FILES = {
    ".pi/agent/settings.json": {"compaction": {"keepRecentTokens": 8}},
    ".omp/agent/config.yml": {
        "compaction": {"keepRecentTokens": 8, "methodOrder": ["soft"], "asyncEnabled": False},
        # A known difference: OMP 19's terminal UI predicts the next prompt in a side turn, which turncheck never runs.
        "composer": {"predictions": False},
        "startup": {"setupWizard": False, "checkUpdate": False},
    },
}


def build_reply(fault=None, **response):
    return {"do": "reply", "http": build_inline_reply(LANE, ModelResponse(**response), fault), "results": []}


def build_turn(text, *replies):
    prompt = {"do": "say", "message": {"role": "user", "content": text}, "answered": True}
    return [prompt, *replies, build_reply(text=LONG_TEXT)]


def build_script(context_window):
    shell_run = {"role": "bashExecution", "command": "echo shell-$((6*7))", "output": "shell-42", "exitCode": 0}
    nearly_full = Usage(input=context_window - 100)
    return [
        *build_turn("first", build_reply(calls=[ToolCall(name="bash", arguments={"command": "echo tool"})])),
        {"do": "say", "message": shell_run, "answered": False},
        {"do": "command", "which": 0, "variant": 0},
        *build_turn("second"),
        {"do": "compact"},
        {"do": "new"},
        {"do": "resume"},
        *build_turn("third"),
        *build_turn("fourth", build_reply(ContextOverflow())),
        *build_turn("fifth"),
        *build_turn("sixth")[:1],
        build_reply(text=LONG_TEXT, usage=nearly_full),
    ]


class ProbeLog:
    def __init__(self, path):
        self._path = path

    def _read_records(self):
        lines = self._path.read_text(encoding="utf-8").split("\n")[:-1] if self._path.exists() else []
        return [*map(json.loads, lines)]

    def read(self, name):
        return [value for key, value in self._read_records() if key == name]

    def is_idle(self):
        return [key for key, _ in self._read_records()[-IDLE_TICKS:]] == ["idle"] * IDLE_TICKS

    def list_ordered_events(self):
        return [event for event in self.read("event") if event not in STREAM_EVENTS]

    def count_events(self, *prefixes):
        return sum(event.startswith(prefixes) for event in self.read("event"))


class Terminal:
    """The user's end of a pseudo-terminal."""

    def __init__(self):
        self._controller, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        self.output = b""
        threading.Thread(target=self._read_output, daemon=True).start()

    def _read_output(self):
        with suppress(OSError):
            while data := os.read(self._controller, 65536):
                self.output += data

    def close(self):
        os.close(self.device)
        os.close(self._controller)

    def press(self, keys):
        os.write(self._controller, keys.encode())

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, self.output[-3000:].decode(errors="replace")
            time.sleep(0.02)

    def press_until_shown(self, keys, pattern):
        start = len(self.output)
        self.press(keys)
        self.wait_until(lambda: re.search(pattern.encode(), self.output[start:]))

    def submit(self, text, expected_output=""):
        # A bracketed paste opens no completion menu.
        self.press_until_shown(f"\x1b[200~{text}\x1b[201~", text.split()[0].lstrip("/!"))
        self.press_until_shown("\r", expected_output)


def type_step(terminal, log, step, replies):
    """Send the keystrokes for `step` to `terminal`, and wait until `log` shows that the host is idle."""
    name = step["do"]
    if name == "command":
        terminal.submit("/ask", "First dialog")
        terminal.press_until_shown("\x1b", "Second dialog")
        terminal.press_until_shown("\x1b", "Third dialog")
        terminal.press("\x1b")
        terminal.wait_until(lambda: log.read("answers"))
    elif name == "say" and "command" in step["message"]:
        terminal.submit(f"!{step['message']['command']}", step["message"]["output"])
    else:
        final_events = {"say": ["agent_end"], "compact": ["session_compact"]}.get(
            name, ["session_start", "session_switch"]
        )
        previous_count = log.count_events(*final_events)
        if name == "resume":
            # The list shows the session's first prompt.
            terminal.submit("/resume", "first")
            terminal.press("\r")
        else:
            terminal.submit(step["message"]["content"] if name == "say" else f"/{name}")
        terminal.wait_until(lambda: not replies and log.count_events(*final_events) > previous_count)
    terminal.wait_until(log.is_idle)


@contextmanager
def start_real_cli(agent, directory, replies, *arguments, **streams):
    def answer(question):
        is_main_request = replies and question["body"].get("tools")
        return replies.pop(0) if is_main_request else build_reply(text="A summary.")

    options = json.loads(next(directory.parent.glob("*/temp/subagent.json")).read_bytes())
    for name, content in CONFIG_FILES.items():
        (directory / name).parent.mkdir(parents=True)
        (directory / name).write_text(json.dumps(content), encoding="utf-8")
    (directory / "work").mkdir()
    with serve_queries(answer) as address:
        (directory / "subagent.json").write_text(json.dumps(options | {"asking": address}), encoding="utf-8")
        environment = {
            "PATH": os.environ["PATH"],
            "TERM": "xterm-256color",
            "PI_OFFLINE": "1",
            "PI_NO_TITLE": "1",
            "HOME": str(directory),
            "TMPDIR": str(directory),
            "TURNCHECK_SUBAGENT": str(directory / "subagent.json"),
        }
        preload = Path(live.__file__).with_name("subagent.ts")
        model = f"{agent.host.model['provider']}/{agent.host.model['id']}"
        command = [
            ensure_bun(),
            "--no-install",
            "--preload",
            preload,
            options["identity"]["entryPath"],
        ]
        command += ["--model", model, "--extension", PROBE, *arguments]
        command = isolation.isolate_command([*map(str, command)], [directory, Path(address["unix"]).parent])
        with spawn_child_process(command, cwd=directory / "work", env=environment, **streams) as process:
            yield process


@contextmanager
def open_probed_agent(oracle, scratch_root, monkeypatch):
    """Yield a `SessionDriver` for `oracle`, and a function that executes `steps` and returns the `ProbeLog`."""
    monkeypatch.setenv("TURNCHECK_SCRATCH", str(scratch_root))
    with ExitStack() as stack:
        agent = SessionDriver(build_check({"candidate": "", "oracle": oracle}), LANE, stack, MockModel(), [str(PROBE)])
        agent.host.runner.wait_until_ready()

        def play_steps(steps):
            (path,) = scratch_root.glob("*/temp/probe.jsonl")
            path.write_bytes(b"")
            numbered = [step | {"line": index} for index, step in enumerate(steps)]
            agent.submit_jobs([SessionJob(numbered, int(time.time() * 1000))])()
            return ProbeLog(Path(shutil.copy(path, tempfile.mkdtemp(dir=scratch_root))))

        yield agent, play_steps


def run_in_terminal(agent, directory, steps):
    log, replies = ProbeLog(directory / "probe.jsonl"), []
    with closing(Terminal()) as terminal:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.device)
        with start_real_cli(agent, directory, replies, **streams) as process:
            terminal.wait_until(log.is_idle)
            for index, step in enumerate(steps):
                if step["do"] != "reply":
                    replies += takewhile(lambda later: later["do"] == "reply", steps[index + 1 :])
                    type_step(terminal, log, step, replies)
            terminal.press("\x04")
            terminal.wait_until(lambda: process.poll() is not None)
    return log


def assert_same_observations(simulated, real):
    simulated_host, real_host = simulated.read("host")[0], real.read("host")[0]
    fields = (simulated_host | real_host).keys() - KNOWN_DIFFERENCES.keys()
    assert {name: simulated_host.get(name) for name in fields} == {name: real_host.get(name) for name in fields}
    assert simulated.read("answers") == real.read("answers")
    assert set(simulated.read("event")) == set(real.read("event"))
    assert simulated.list_ordered_events() == real.list_ordered_events()


@pytest.mark.parametrize("oracle", ["pi", "omp", "omp@18.2.3"])
@pytest.mark.nightly_except("pi")
def test_session_matches_the_real_cli(oracle, tmp_path, monkeypatch):
    with open_probed_agent(oracle, tmp_path, monkeypatch) as (agent, play_steps):
        steps = build_script(agent.host.model["contextWindow"])
        real = run_in_terminal(agent, tmp_path / "interactive", steps)
        assert_same_observations(play_steps(steps), real)
        assert real.read("host")[0]["hasUI"] and real.read("answers") == [[None, False, None]]
        assert real.count_events("user_bash") and real.count_events("tool_execution_update")
        # The user compacts once, and the host does so after the overflow and at the threshold.
        assert [event.partition(":")[0] for event in real.read("event")].count("session_compact") == 3

        steps = build_turn("first")
        with start_real_cli(
            agent, tmp_path / "print", steps[1:], "--print", "first", stdin=subprocess.DEVNULL
        ) as process:
            assert process.wait(TIMEOUT) == 0
        real = ProbeLog(tmp_path / "print" / "probe.jsonl")
        assert_same_observations(play_steps([{"do": "headless", "isEnvironment": True}, *steps]), real)
        assert not real.read("host")[0]["hasUI"]
