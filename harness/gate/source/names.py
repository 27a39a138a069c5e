"""Extraction of project-specific tool names and notice types from the config and the candidate's source."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from turncheck.harness.gate.checks import Check
from turncheck.harness.gate.source.imports import build_import_graph
from turncheck.harness.gate.source.literals import Literal, iter_literals
from turncheck.harness.gate.source.project import Project
from turncheck.harness.kinds import get_kind_class
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.model.vocabulary import TOOL_NAMES

#: The tool name syntax that all providers accept.
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_NOTICE_TYPE = re.compile(r"[!-~]{1,200}")
#: Keywords of the message formats and programming languages, which occur in nearly every candidate.
_COMMON_WORDS = frozenset(
    re.findall(
        r"\w+",
        """user assistant system developer tool toolResult toolCall custom customType bashExecution compactionSummary
        branchSummary hookMessage role content type text name toolName toolCallId id call_id tool_call_id tool_calls
        tool_use tool_use_id tool_result function function_call function_call_output functionCall functionResponse
        toolUse message messages input output input_text output_text input_image image image_url thinking reasoning
        redactedThinking redacted_thinking summary arguments args error aborted stop length stopReason isError model
        timestamp details display parts string number object boolean undefined utf8 __main__""",
    )
) | {"utf-8"}
#: Results of `typeof`, which also appear in comparisons with a name field.
_TYPEOF_RESULTS = ("string", "undefined")
_COMPARISON_OPERATOR = r"(?:[=!]==?|(?:not )?in)"
_COLLECTION_START = r"(?:new \w+(?:<\w+>)?\(|\w*set\(|Object\.freeze\(|[\[({ ])*$"
_DECLARATION = re.compile(rf"""(?<![\w$])([\w$]+)["']?(?: ?: ?[\w<>\[\]., |]+)? ?[=:] ?{_COLLECTION_START}""")
_LOOKUP_PREFIX = re.compile(r"(?:[\w\])]\[|\.get\(|import |from |import\(|require\(|\.on\()$")
#: The confidence that a literal is a name, from highest to lowest.
_RANK_COMPARED, _RANK_LISTED, _RANK_NEARBY, _RANK_OTHER = range(4)
#: Each name consumes test cases, so low-confidence names are limited.
_MAX_LOW_CONFIDENCE_NAMES = 8


class _NameExtractor:
    """Heuristics that recognize one category of name among string literals."""

    def __init__(
        self, field_pattern: str, variable_pattern: str, name_pattern: re.Pattern[str], max_names: int
    ) -> None:
        """Compile the patterns from `field_pattern` and `variable_pattern`.

        `field_pattern` matches the message field that contains a name, and `variable_pattern` matches the identifier of
        a list of names.
        """
        self._name_pattern, self._max_names = name_pattern, max_names
        self._field_pattern, self._variable_pattern = (
            re.compile(field_pattern),
            re.compile(variable_pattern, re.IGNORECASE),
        )
        field_suffix = rf"""(?:{field_pattern})["'\])]*(?:\??\.\w+\(\))?"""
        field_access = rf"""[\w$.?!\[("']{{0,40}}(?:{field_pattern})"""
        self._comparison_before = re.compile(
            rf"{field_suffix}(?: ?{_COMPARISON_OPERATOR} ?|\??\.(?:starts|ends)[wW]ith\(){_COLLECTION_START}"
        )
        self._comparison_after = re.compile(rf"(?: ?[=!]==? ?|[\]), ]+\.(?:includes|has|indexOf)\(){field_access}")
        self._switch_pattern = re.compile(rf"(?:switch|match)\W{field_access}")
        self._right_operand = re.compile(rf"{field_suffix} ?{_COMPARISON_OPERATOR} ?([\w$.]+)")
        self._left_operand = re.compile(rf"(?<![\w$])([\w$]+)(?:\.(?:includes|has|get)\(|\[| ?[=!]==? ?){field_access}")

    def _rank_literal(self, literal: Literal, compared_variables: set[str], in_switch: bool) -> int | None:
        before = literal.before
        if in_switch or self._comparison_before.search(before) or self._comparison_after.match(literal.after):
            return None if literal.value in _TYPEOF_RESULTS else _RANK_COMPARED
        if literal.value in _COMMON_WORDS or _LOOKUP_PREFIX.search(before[-10:]):
            return None
        if declaration := _DECLARATION.search(before):
            if declaration[1] in compared_variables:
                return _RANK_COMPARED
            if self._variable_pattern.search(declaration[1]) or self._field_pattern.fullmatch(declaration[1]):
                return _RANK_LISTED
        return _RANK_NEARBY if self._field_pattern.search(before + literal.after) else _RANK_OTHER

    def extract_names(self, code: str, source_literals: Sequence[Literal]) -> list[str]:
        """Return up to `max_names` values of `source_literals` that `code` uses as names, by descending confidence."""
        snippets = [code[max(0, match.start() - 80) : match.end() + 80] for match in self._field_pattern.finditer(code)]
        if not snippets:
            return []
        context = "\n".join(snippets)
        compared_variables = {
            name.rpartition(".")[2]
            for name in self._right_operand.findall(context) + self._left_operand.findall(context)
        }
        ranks: dict[str, int] = {}
        in_switch = False
        for literal in source_literals:
            is_case = literal.before.rstrip().endswith("case")
            if is_case and re.search(r"\b(?:switch|match)\b", literal.before):
                in_switch = bool(self._switch_pattern.search(literal.before))
            if self._name_pattern.fullmatch(literal.value) and ranks.get(literal.value) != _RANK_COMPARED:
                rank = self._rank_literal(literal, compared_variables, is_case and in_switch)
                if rank is not None:
                    ranks[literal.value] = min(rank, ranks.get(literal.value, rank))
        # A multi-word literal is more likely to be a tool name than a single word.
        ranked = sorted(ranks, key=lambda name: (ranks[name], ranks[name] >= _RANK_NEARBY and name.isalnum()))
        confident_count = sum(rank < _RANK_NEARBY for rank in ranks.values())
        return ranked[: min(self._max_names, confident_count + _MAX_LOW_CONFIDENCE_NAMES)]


_TOOL_NAME_EXTRACTOR = _NameExtractor(r"name\b|Name\b|tool\b", "tool", _TOOL_NAME, 32)
_NOTICE_TYPE_EXTRACTOR = _NameExtractor(
    r"customType|custom_type", "custom|notice|(?:message|msg|entry)_?type", _NOTICE_TYPE, 16
)


class ProjectNames(NamedTuple):
    #: The names to use in generated inputs.
    tools: list[str]
    notices: list[str]
    #: All names in the config and the source. They are not private, so redaction preserves them.
    known: frozenset[str]


def _validate_names(check: Check) -> None:
    for name in check.tools:
        if not _TOOL_NAME.fullmatch(name):
            hint = "use up to 64 letters, digits, _ and -, and start with a letter or _"
            raise TurncheckError(f"{name!r} is not a valid tool name", hint)
    for name in check.notices:
        if not _NOTICE_TYPE.fullmatch(name):
            raise TurncheckError(f"{name!r} is not a notice type", "pass an ASCII customType without spaces")


def collect_project_names(check: Check) -> ProjectNames:
    _validate_names(check)
    sources = build_import_graph(Project(check), check.candidate).sources
    source_literals = [literal for source in sources for literal in iter_literals(source.code, source.literal_spans)]
    # One secret-like occurrence excludes the literal everywhere.
    secrets = {literal.value for literal in source_literals if literal.is_likely_secret}
    source_literals = [literal for literal in source_literals if literal.value not in secrets]
    code = " ".join(source.code for source in sources)
    uses_source_tools = get_kind_class(check.kind).takes_tools_from_source
    tools = (
        [name for name in _TOOL_NAME_EXTRACTOR.extract_names(code, source_literals) if name not in TOOL_NAMES]
        if uses_source_tools
        else []
    )
    return ProjectNames(
        [*dict.fromkeys([*check.tools, *tools])],
        [*dict.fromkeys([*check.notices, *_NOTICE_TYPE_EXTRACTOR.extract_names(code, source_literals)])],
        frozenset([*check.tools, *check.notices, *(literal.value for literal in source_literals)]),
    )
