"""Turns termination signals into a `KeyboardInterrupt` that is never lost."""

import _thread
import signal
import sys
import threading

#: The delay after which the code that ignored an interrupt has returned.
_RETRY_DELAY_SECONDS = 0.05


def _repeat_ignored_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Interrupt the main thread again if a finalizer or native code has ignored a `KeyboardInterrupt`."""
    if not issubclass(unraisable.exc_type, KeyboardInterrupt):
        sys.__unraisablehook__(unraisable)
        return
    timer = threading.Timer(_RETRY_DELAY_SECONDS, _thread.interrupt_main)
    timer.daemon = True
    timer.start()


def install_signal_handlers() -> None:
    # Handle SIGTERM from a cancelled CI job like Ctrl-C, so that cleanup runs.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    # Handle SIGHUP from a closed terminal the same way, unless nohup has set it to be ignored.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.unraisablehook = _repeat_ignored_interrupt
