"""The worker process for Python and `exec:` candidates, and for the built-in host models."""

import gc
import json
import os
import sys
from pathlib import Path

from turncheck.harness.workers.job_execution import execute_job, serialize_exception
from turncheck.harness.workers.job_mailbox import Mailbox
from turncheck.harness.workers.loading import build_environment, list_public_functions, load_module


def main() -> None:
    mailbox = Mailbox()
    spec = json.loads(mailbox.read_job())
    info: object = {}
    recorder = None
    try:
        if spec.get("recording"):
            from turncheck.harness.workers.coverage_recorder import CoverageRecorder

            recorder = CoverageRecorder(spec["recording"])
            recorder.start_recording()
        if "command" in spec:
            from turncheck.harness.workers.command import Command

            function: object = Command(spec["command"], spec["greeting"], build_environment(spec["first"]))
        else:
            # Append the parent process's `sys.path`, including the entries that pytest adds.
            sys.path += [directory for directory in spec["path"] if directory not in sys.path]
            sys.path[:0] = spec.get("first", ())
            module = load_module(spec["module"], Path.cwd())
            function = module
            for name in spec["name"].split("."):
                function = getattr(function, name, None)
            if "options" in spec and callable(function):
                function = function(*spec["options"])
            info = {} if callable(function) else {"functions": list_public_functions(module)}
    except (Exception, SystemExit) as error:
        function, info = None, serialize_exception(error)
    mailbox.send_reply(json.dumps(info).encode())
    if callable(function):
        gc.set_threshold(50_000)
        for job in mailbox.iter_jobs():
            reply = execute_job(function, json.loads(job), mailbox.report_progress, trusted="options" in spec)
            if recorder:
                recorder.save_new_lines()
            mailbox.send_reply(json.dumps(reply, separators=(",", ":")).encode())
    # Threads that the candidate started must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
