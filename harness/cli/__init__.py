"""The command-line interface. Each command is a module that is imported only when it runs."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from turncheck.harness.cli.console import configure_streams, print_error
from turncheck.harness.cli.interrupts import install_signal_handlers
from turncheck.harness.cli.parser import build_parser
from turncheck.harness.workers.watchdog import keep_watchdog_alive
from turncheck.reports.commands import decode_argument
from turncheck.strategies.errors import TurncheckError


def _parse_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    if arguments and arguments[0] == "replay":
        arguments = [*map(decode_argument, arguments)]
    return vars(build_parser().parse_args(arguments))


def main(argv: Sequence[str] | None = None) -> int:
    configure_streams()
    install_signal_handlers()
    # Imports and long sessions allocate many long-lived objects, which the default threshold would scan repeatedly.
    gc.set_threshold(50_000)
    try:
        options = _parse_arguments(sys.argv[1:] if argv is None else argv)
        with keep_watchdog_alive():
            status: int = import_module(f"{__name__}.{options.pop('command')}").run_command(options)
    except TurncheckError as error:
        print_error(error)
    except OSError as error:
        print_error(TurncheckError(str(error)))
    except MemoryError as error:
        # Release the frames that reference the large objects, because printing allocates memory.
        error.__traceback__ = error.__context__ = None
        print_error(TurncheckError("turncheck ran out of memory", "use a smaller file, fewer workers or more memory"))
    except KeyboardInterrupt:
        print_error(TurncheckError("interrupted"))
    else:
        return status
    return 2
