"""An interrupt that arrives where Python ignores exceptions still ends the command."""

import subprocess
import sys

SOURCE = """
import signal, time
from turncheck.harness.cli.interrupts import install_signal_handlers

class Resource:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

install_signal_handlers()
try:
    Resource()
    for _ in range(500):
        time.sleep(0.01)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_an_interrupt_in_a_finalizer_is_raised_again():
    completed = subprocess.run([sys.executable, "-c", SOURCE], capture_output=True, text=True, check=True)
    assert (completed.stdout, completed.stderr) == ("interrupted\n", "")
