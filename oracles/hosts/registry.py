"""The known hosts: each subpackage of `oracles.hosts` that exports an `ADAPTER` or an `ACP_ADAPTER`."""

from importlib import import_module
from pkgutil import iter_modules

from turncheck.oracles import hosts
from turncheck.oracles.hosts.acp_adapter import AcpHostAdapter
from turncheck.oracles.hosts.adapter import HostAdapter

_PACKAGES = [import_module(info.name) for info in iter_modules(hosts.__path__, f"{hosts.__name__}.") if info.ispkg]
HOSTS: dict[str, HostAdapter] = {
    package.ADAPTER.family: package.ADAPTER for package in _PACKAGES if hasattr(package, "ADAPTER")
}
ACP_HOSTS: dict[str, AcpHostAdapter] = {
    package.ACP_ADAPTER.family: package.ACP_ADAPTER for package in _PACKAGES if hasattr(package, "ACP_ADAPTER")
}


def strip_injected_text(text: str) -> str:
    """Return `text` without the parts that any host's running session injects."""
    for adapter in HOSTS.values():
        text = adapter.strip_injected_text(text)
    return text
