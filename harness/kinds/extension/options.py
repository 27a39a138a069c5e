"""The options of the extension kind. `--help` loads this module, so it has no slow imports."""

from dataclasses import dataclass

from turncheck.harness.kinds.options import IsolatedOptions
from turncheck.reports.setting import EXECUTION_GROUP, declare_option


@dataclass(frozen=True, kw_only=True)
class ExtensionOptions(IsolatedOptions):
    extensions: list[str] = declare_option(
        [], EXECUTION_GROUP, "EXTENSION", "load this extension too, in order", flag="--with", of_kind=True
    )
