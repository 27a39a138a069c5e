"""A session's branch, and the context that each host builds from it."""

from dataclasses import dataclass, field

from turncheck.oracles.hosts.context_builder import Branch, Context, ContextBuilder


@dataclass
class Session:
    name: str
    #: The entries from the root to the leaf, each with its line number.
    branch: Branch
    #: The host family that wrote the file, inferred from its content.
    family: str
    notes: list[str] = field(default_factory=list)

    @property
    def model(self) -> tuple[str, str]:
        """Return the `provider/id` of the next request's model, and the API of that provider's latest turn."""
        name, apis = "", {}
        for _, entry in self.branch:
            message = entry.get("message")
            if entry["type"] == "model_change" and entry.get("role", "default") == "default":
                name = entry.get("model") or f"{entry.get('provider')}/{entry.get('modelId')}"
            elif isinstance(message, dict) and message.get("role") == "assistant":
                name = f"{message.get('provider')}/{message.get('model')}"
                apis[str(message.get("provider"))] = str(message.get("api"))
        return str(name), apis.get(str(name).partition("/")[0], "")

    @property
    def context_ends(self) -> list[int]:
        """Return the index in `branch` of each compaction or reset after the first entry, followed by `len(branch)`."""
        barriers = (
            end for end, (_, entry) in enumerate(self.branch) if entry["type"] in ("compaction", "reset_boundary")
        )
        return [*filter(None, barriers), len(self.branch)]

    def build_context(self, builder: type[ContextBuilder], end: int | None = None) -> Context:
        return builder(self.branch[:end]).build_context(self.name)
