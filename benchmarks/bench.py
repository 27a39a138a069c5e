"""`nox -s bench [-- SECTION...]`: compare turncheck with fast-check and Hypothesis on the same real hosts."""

import argparse
import os
import platform
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import agent_loops
import alarms
import extensions
import interfaces
import latency
import overhead
import pairs
import power
import proxies
import scale
import throughput
from arena import BenchmarkEnvironment

SECTIONS: dict[str, Callable[[BenchmarkEnvironment], None]] = {
    "throughput": throughput.measure_throughput,
    "mutants": power.measure_mutant_detection,
    "deep": power.measure_deep_fault_detection,
    "extensions": extensions.measure_request_rates,
    "interfaces": interfaces.measure_interfaces,
    "latency": latency.measure_latencies,
    "overhead": overhead.measure_overhead,
    "proxies": proxies.measure_proxies,
    "agents": agent_loops.measure_agents,
    "sessions": scale.measure_long_sessions,
    "memory": scale.measure_memory,
}
#: These run only when named. Together they take three hours, and they are not timed, so they can share a machine.
LONG_SECTIONS: dict[str, Callable[[BenchmarkEnvironment], None]] = {
    "alarms": alarms.measure_false_alarms,
    "sound-proxy": proxies.measure_example_proxy,
    "sound-agent": agent_loops.measure_false_alarms,
    "sound-extension": extensions.measure_false_alarms,
    "pairs": pairs.measure_pair_sample,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the figures of docs/performance.md.")
    section_help = f"any of {', '.join(SECTIONS)} (the default), or of {', '.join(LONG_SECTIONS)}"
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=section_help)
    parser.add_argument(
        "--pair-fraction", type=float, default=1, metavar="F", help="run a seeded sample of `pairs`, such as 0.2"
    )
    arguments = parser.parse_args()
    if not 0 < arguments.pair_fraction <= 1:
        parser.error(f"--pair-fraction={arguments.pair_fraction} is outside the range (0, 1]")
    sections = (
        SECTIONS | LONG_SECTIONS | {"pairs": partial(pairs.measure_pair_sample, fraction=arguments.pair_fraction)}
    )
    names = arguments.sections or [*SECTIONS]
    # Before Python 3.12, `choices` rejects an empty list.
    if unknown := [name for name in names if name not in sections]:
        parser.error(f"there is no section {unknown[0]}; choose from {', '.join(sections)}")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with TemporaryDirectory() as directory:
        environment = BenchmarkEnvironment(Path(directory))
        for name in names:
            print(f"\n## {name}", flush=True)
            start_time = time.monotonic()
            sections[name](environment)
            print(f"({time.monotonic() - start_time:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
