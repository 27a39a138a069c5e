"""`turncheck export`"""

import os
from pathlib import Path
from typing import Any

from turncheck.harness.cli.console import print_text
from turncheck.harness.gate.overwrite_guard import FileUse, validate_outputs
from turncheck.harness.gate.repros import load_repro
from turncheck.harness.kinds import get_kind_class
from turncheck.harness.workers.candidates import parse_candidate, resolve_existing_file
from turncheck.reports import storage
from turncheck.reports.export import export_test
from turncheck.strategies.errors import TurncheckError


def run_command(options: dict[str, Any]) -> int:
    repro, output_path = load_repro(options["repro"]), options.get("output")
    language, module, name = parse_candidate(options["candidate"])
    if language == "exec" or not name:
        raise TurncheckError("a test can be written only for a Python, JavaScript or TypeScript function")
    if output_path:
        validate_outputs([FileUse("--output", output_path)], [FileUse("the repro", options["repro"])])
    if output_path and Path(os.path.realpath(output_path)).exists():
        raise TurncheckError(f"{output_path} already exists", "pass a different path")
    if language == "js" or module.endswith(".py"):
        relative_path = Path(
            os.path.relpath(
                resolve_existing_file(module, Path.cwd()), (output_path.parent if output_path else Path()).resolve()
            )
        ).as_posix()
        module = f"./{relative_path}" if language == "js" and not relative_path.startswith("../") else relative_path
    text = export_test(repro, language, module, name, is_function=get_kind_class(repro.setting.kind).is_function)
    if output_path:
        storage.write_text(output_path, text)
    else:
        print_text(text, end="")
    return 0
