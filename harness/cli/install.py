"""`turncheck install`"""

from pathlib import Path
from typing import Any

from turncheck.harness.cli.check import select_checks
from turncheck.harness.cli.console import print_text
from turncheck.harness.cli.progress import ProgressDisplay
from turncheck.harness.kinds import get_kind_class
from turncheck.oracles.hosts.install import ensure_bun, locate_executable, locate_host
from turncheck.oracles.hosts.releases import find_acp_host, parse_host_name
from turncheck.oracles.models import get_real_host_name
from turncheck.reports.text import escape_unprintable


def _get_configured_hosts() -> dict[str, Path]:
    """Return a mapping from the name of each real host in the config to its project root."""
    kinds = ((check, get_kind_class(check.kind)) for check in select_checks({}))
    return {
        check.oracle: check.root
        for check, kind in kinds
        if kind.has_host and (not kind.is_function or parse_host_name(check.oracle).version)
    }


def run_command(options: dict[str, Any]) -> int:
    requested = dict.fromkeys(options["hosts"], Path.cwd()) if options.get("hosts") else _get_configured_hosts()
    hosts = {
        parse_host_name(get_real_host_name(name)): root for name, root in requested.items() if not find_acp_host(name)
    }
    with ProgressDisplay().show_progress():
        bun_path = ensure_bun()
    print_text(escape_unprintable(f"Bun is at {bun_path}"))
    for host, root in hosts.items():
        with ProgressDisplay().show_progress():
            installed = locate_host(host, root)
        print_text(escape_unprintable(f"{host.family}@{installed.version} is at {installed.directory}"))
    for adapter, version in filter(None, map(find_acp_host, requested)):
        with ProgressDisplay().show_progress():
            executable = locate_executable(adapter, version)
        print_text(escape_unprintable(f"{adapter.family}@{version} is at {executable}"))
    return 0
