"""Commits for `--against`: those that move a fault to other rows, and refactors of code that has a fault."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from planting import FaultInjector

import turncheck
from turncheck.reports.findings import Result

_PROJECTION = """from turncheck.oracles import project


def plan(messages, model):
    rows = project(messages, model)
    indexes = [index for index, row in enumerate(rows) if row["role"] == "toolResult"][{selection}]
    return [{edit} for index, row in enumerate(rows) if {condition}]
"""
_REWRITE = """def plan(history, params):
    indexes = [index for index, entry in enumerate(history) if {predicate}][{selection}]
    return [entry for index, entry in enumerate(history) if index not in indexes]
"""
_THROWING = """from turncheck.oracles import project


def validate(messages):
    if any(message["role"] == "bashExecution" for message in messages):
        raise ValueError("shell runs are unsupported")


def plan(messages, model):
    validate(messages)
    return project(messages, model)
"""
_FENCE = """def plan(messages, model, payload):
    if any(message["role"] == "bashExecution" for message in messages):
        return "shell runs are unsupported"
"""
_SOUND_FUNCTION = "\n\ndef added(messages, model):\n    return project(messages, model)\n"
_SELECTIONS = {"oldest": ":1", "newest": "-1:", "all": ":"}
_REWRITE_PREDICATES = {
    "chat": 'entry["role"] == "tool"',
    "responses": 'entry.get("type") == "function_call"',
    "anthropic": "\"'tool_result'\" in repr(entry)",
}


class Change(NamedTuple):
    name: str
    is_regression: bool
    #: The source of `plugin.py` in the base, and the files of the working tree by name.
    base_source: str
    files: dict[str, str]
    candidate: str = "plugin.py:plan"
    options: dict[str, Any] = {}
    #: False if the base lacks the candidate, so that nothing can be inherited.
    has_base: bool = True

    def is_expected(self, result: Result) -> bool:
        if self.is_regression:
            return bool(result.findings)
        return result.status == 0 and bool(result.inherited) == self.has_base

    def __str__(self) -> str:
        return f"change {'moved' if self.is_regression else 'refactor'} {self.name}"


def _format_projection(selection: str, *, drops: bool = True) -> str:
    edit = "row" if drops else '{**row, "content": []} if index in indexes else row'
    return _PROJECTION.format(selection=selection, edit=edit, condition="index not in indexes" if drops else "row")


def _iter_moved_faults() -> Iterator[Change]:
    for name in ("newest", "all"):
        selections = _SELECTIONS["oldest"], _SELECTIONS[name]
        for action, drops in (("drops", True), ("blanks", False)):
            base, changed = (_format_projection(selection, drops=drops) for selection in selections)
            yield Change(f"projection-{action}-{name}", True, base, {"plugin.py": changed})
        for lane, predicate in _REWRITE_PREDICATES.items():
            base, changed = (_REWRITE.format(predicate=predicate, selection=selection) for selection in selections)
            options = {"kind": "rewrite", "lane": lane}
            yield Change(f"{lane}-drops-{name}", True, base, {"plugin.py": changed}, options=options)


def _iter_refactors() -> Iterator[Change]:
    dropping = _format_projection(_SELECTIONS["oldest"])
    validation = _THROWING[_THROWING.index("def validate") : _THROWING.index("def plan")]
    moved_validation = {
        "plugin.py": _THROWING.replace(validation, "from guard import validate\n"),
        "guard.py": validation,
    }
    yield Change("renames-throwing-function", False, _THROWING, {"plugin.py": _THROWING.replace("validate", "reject")})
    yield Change("moves-throwing-function", False, _THROWING, moved_validation)
    reworded = _THROWING.replace('ValueError("shell runs are unsupported', 'TypeError("cannot plan a command')
    yield Change("rewords-error", False, _THROWING, {"plugin.py": reworded})
    reworded = _FENCE.replace("shell runs are unsupported", "cannot plan a command")
    yield Change("rewords-refusal", False, _FENCE, {"plugin.py": reworded}, options={"kind": "fence"})
    for name, source in (("throwing", _THROWING), ("dropping", dropping)):
        renamed = source.replace("def plan", "def build")
        yield Change(f"renames-{name}-candidate", False, source, {"plugin.py": renamed}, "plugin.py:build")
        yield Change(f"moves-{name}-file", False, source, {"src/planner.py": source}, "src/planner.py:plan")
    yield Change("moves-and-renames", False, dropping, {"src/planner.py": renamed}, "src/planner.py:build")
    added = {"plugin.py": dropping + _SOUND_FUNCTION}
    yield Change("adds-function", False, dropping, added, "plugin.py:added", has_base=False)
    yield Change("fixes-some-rows", False, _format_projection(_SELECTIONS["all"]), {"plugin.py": dropping})
    for lane, predicate in _REWRITE_PREDICATES.items():
        source = _REWRITE.format(predicate=predicate, selection=_SELECTIONS["oldest"])
        files, options = {"trim.py": source}, {"kind": "rewrite", "lane": lane}
        yield Change(f"moves-{lane}-trimmer", False, source, files, "trim.py:plan", options)


CHANGES = [*_iter_moved_faults(), *_iter_refactors()]


def run_change(injector: FaultInjector, change: Change, cases: int) -> Result:
    """Apply `change` to a new repository with its base committed, and return the result of `--against HEAD`."""
    root = injector.create_directory()
    (root / "plugin.py").write_text(change.base_source, encoding="utf-8")
    injector.commit_files(root)
    (root / "plugin.py").unlink()
    for name, source in change.files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(source, encoding="utf-8")
    return turncheck.run(change.candidate, root=root, against="HEAD", cases=cases, seed=2, **change.options)
