"""The core types of provider rules: `Request`, `Rule` and `Profile`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from turncheck.oracles.violations import Symptom, Violation
from turncheck.strategies.model.rows import Json, Row


class Request(list[Row]):
    """The rows of one request, with the context that rules may need."""

    def __init__(
        self,
        rows: Iterable[Row],
        body: Mapping[str, Json] | None = None,
        model: str = "",
        before: Sequence[Row] | None = None,
        *,
        default_model: str = "",
    ) -> None:
        super().__init__(rows)
        #: The request body. A history without one counts as a stateless request that defines tools.
        self.body = {"tools": True, "toolConfig": True} if body is None else body
        #: Empty if the model is unknown.
        self.model = model or str(self.body.get("model") or self.body.get("modelId") or default_model)
        #: The conversation before the rewrite, on the same lane, or None if it is unknown.
        self.before = before
        #: Cached analyses that several rules share.
        self.cache: dict[object, Any] = {}

    def get_setting(self, *path: str) -> Json:
        value: Json = self.body
        for key in path:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value


RuleCheck: TypeAlias = Callable[[Request], Iterable[Violation]]


@dataclass(frozen=True)
class Rule:
    """A check as one provider enforces it."""

    id: str
    check: RuleCheck
    error: str
    source: str
    #: A: the vendor's own doc or code. B: several public reports. C: one report, or inferred.
    grade: str = "A"
    contested: bool = False
    #: The condition under which the rule applies, or None for always. Its docstring is the user-facing description.
    when: Callable[[Request], bool] | None = None
    opt_in: bool = False
    status: int = 400
    #: The `error.code` of the provider's error response, if any.
    code: str | None = None
    #: True if the user's options make the rule fail the gate regardless of its grade.
    enforced: bool = False

    @property
    def warns(self) -> bool:
        return (self.grade == "C" or self.contested) and not self.enforced

    @property
    def symptom(self) -> Symptom:
        """The symptom `strained` if `self.warns` is True, else `broke`.

        One rule id can produce both a warning and a failure, and the warning must not mask the failure.
        """
        return Symptom("strained" if self.warns else "broke")

    @property
    def description(self) -> str:
        return " ".join(" ".join(filter(None, (self.check.__doc__, self.when and self.when.__doc__))).split())


@dataclass(frozen=True)
class Profile:
    name: str
    lanes: tuple[str, ...]
    rules: tuple[Rule, ...]
    #: A current model, assumed for generated requests if none is specified.
    model: str = ""

    def apply_overrides(
        self, *, ignore: Sequence[str] = (), enable: Sequence[str] = (), strict: bool = False
    ) -> "Profile":
        """Return a copy with only the rules that are active under `ignore`, `enable` and `strict`."""
        active_rules = (rule for rule in self.rules if rule.id not in ignore and (rule.id in enable or not rule.opt_in))
        return replace(self, rules=tuple(replace(rule, enforced=strict or rule.id in enable) for rule in active_rules))

    def find_violations(self, request: Request) -> list[Violation]:
        return [
            Violation(index, detail, subject, rule.id, rule.symptom, rule.error, rule.warns)
            for rule in self.rules
            if rule.when is None or rule.when(request)
            for index, detail, subject, *_ in rule.check(request)
        ]


def group_turns(rows: Sequence[Row]) -> list[range]:
    """Return the index range of each span of consecutive `rows` with the same role.

    Providers such as Anthropic merge these rows before validation.
    """
    starts = [index for index, row in enumerate(rows) if not index or rows[index - 1].role != row.role]
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(rows)], strict=False)]


def get_assistant_runs(rows: Sequence[Row]) -> list[range]:
    """Return the index range of each span of consecutive assistant rows in `rows`."""
    return [turn for turn in group_turns(rows) if rows[turn.start].role == "assistant"]
