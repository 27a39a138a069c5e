"""Each form of a host-specific situation can be written, read, shrunk and redacted."""

import json
import re
from itertools import islice

import pytest

from turncheck.harness.sessions.redaction import Redactor
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.generation.host_vocabulary import FORMS, join_forms, select_vocabulary
from turncheck.strategies.generation.short_cases import iter_short_cases
from turncheck.strategies.generation.wide_cases import iter_wide_cases
from turncheck.strategies.lanes import Messages
from turncheck.strategies.lanes.host import MessageDialect
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.features import extract_features
from turncheck.strategies.model.json_traversal import map_strings
from turncheck.strategies.model.model_params import ParamsWithModel
from turncheck.strategies.model.notation import notate, parse
from turncheck.strategies.model.situations import HOST_SPECIFIC, SITUATIONS, resolve_situation_names
from turncheck.strategies.scripts.schedule_params import ScheduleParams
from turncheck.strategies.scripts.scheduled_steps import NewDayInTool
from turncheck.strategies.shrinking.reducer import reduce_case

VOCABULARY = select_vocabulary({forms.source_token for forms in FORMS}, ["handoff", "advisor"])
LANE = Messages(vocabulary=VOCABULARY)
SYSTEM_LANE = Messages(MessageDialect("system", False, False), vocabulary=VOCABULARY)
FORM_CASES = [
    (SYSTEM_LANE if forms.source_token == "toolsAdded" else LANE, forms.situation, notation)
    for forms in FORMS
    for notation in forms.notations
]
FORM_CASES += [(SYSTEM_LANE, "redacted-thinking", "[R:redacted M]")]
for_each_form = pytest.mark.parametrize(
    ("lane", "situation", "notation"), FORM_CASES, ids=[notation for _, _, notation in FORM_CASES]
)


def get_situations(history, lane=LANE):
    return extract_features(lane.parse_history(history), lane) & SITUATIONS.keys()


def collect_situations(cases, lane=LANE):
    return set().union(*(get_situations(case.history, lane) for case in cases))


def iter_random_cases(domain, batch_count):
    batches = BatchGenerator(domain, seed=1)
    return (
        batch.get_case(index)
        for batch in map(batches.__getitem__, range(1, 2 * batch_count, 2))
        for index in range(len(batch))
    )


def test_each_host_specific_situation_has_a_form_and_an_example():
    assert VOCABULARY.situations >= HOST_SPECIFIC
    assert [name for name in HOST_SPECIFIC if name not in get_situations(parse(SITUATIONS[name].example, LANE))] == []


@for_each_form
def test_a_form_has_its_situation_and_is_written_as_it_was_read(lane, situation, notation):
    history = lane.serialize_history(join_forms([notation]))
    assert situation in get_situations(history, lane)
    assert lane.serialize_history(lane.parse_history(history)) == history


@for_each_form
def test_redaction_keeps_the_situation_and_no_text(lane, situation, notation):
    history = lane.serialize_history(join_forms([notation]))
    history = map_strings(history, lambda text: re.sub(r"#\d+|pasted|spoken|review|archive", r"\g<0>SECRET", text))
    redacted = Redactor().redact_history(history, lane.parse_history(history), lane)
    assert "SECRET" not in json.dumps(redacted)
    assert (situation in get_situations(redacted, lane), notate(redacted, lane)) == (True, notate(history, lane))


@pytest.mark.parametrize("situation", sorted(HOST_SPECIFIC - {"host-notice"}))
def test_reduction_keeps_a_situation_only_if_it_is_needed(situation):
    notation = next(forms.notations[0] for forms in FORMS if forms.situation == situation)
    history = LANE.serialize_history(join_forms(["U:rich-text", notation, "[Ca] Oa:tags:pruned"]))

    def reduce_to(needed):
        def choose_first(cases):
            return next((index for index, case in enumerate(cases) if needed in get_situations(case.history)), None)

        return reduce_case(Case(history), InputDomain(LANE), choose_first).history

    assert len(reduce_to(situation)) <= 2
    assert get_situations(reduce_to("tool-call")).isdisjoint(HOST_SPECIFIC)


def test_a_text_shrinks_to_the_one_tag_that_is_needed():
    def choose_first(cases):
        return next((index for index, case in enumerate(cases) if "<tool_call>" in json.dumps(case.history)), None)

    (message,) = reduce_case(Case(parse("U:tags [M]")), InputDomain(LANE), choose_first).history
    assert message["content"] == "question #1 <tool_call>a</tool_call>"


def test_a_release_gets_only_the_forms_that_its_source_names():
    situations = select_vocabulary({"pythonExecution"}, []).situations
    assert ("python-run" in situations, {"steering", "host-notice"} & situations) == (True, set())


def test_a_lane_without_a_vocabulary_generates_nothing_host_specific():
    domain = InputDomain(Messages())
    cases = [*islice(iter_short_cases(domain), 300), *iter_random_cases(domain, 3)]
    assert (collect_situations(cases) | domain.situations).isdisjoint(HOST_SPECIFIC)
    sampled = Messages().serialize_history(LANE.parse_history(parse("U:steering P (U F:audio) [R:redacted M]")))
    assert notate(sampled) == "U N (U U) [R M]"


def test_the_first_24_cases_of_a_slow_run_have_every_situation():
    batch = BatchGenerator(InputDomain(LANE, params=ScheduleParams([]), batch_size=32), seed=1)[1]
    cases = map(batch.get_case, range(8))
    assert HOST_SPECIFIC - collect_situations(cases) == set()


def test_each_model_is_tried_early_with_a_change_of_date():
    params = ParamsWithModel(ScheduleParams([NewDayInTool]), ["a/one", "b/two"])
    first_cases = [*islice(iter_wide_cases(InputDomain(Messages(), params=params)), 2)]
    assert [(case.params["model"], case.params["acts"][0]["do"]) for case in first_cases] == [
        ("a/one", "new-day-in-tool"),
        ("b/two", "new-day-in-tool"),
    ]


def test_without_leaves_out_a_situation_or_the_group():
    for names, expected in ((["steering"], HOST_SPECIFIC - {"steering"}), (["host-specific"], set())):
        domain = InputDomain(LANE, resolve_situation_names(names))
        assert collect_situations(iter_wide_cases(domain)) & HOST_SPECIFIC == expected


def test_a_vocabulary_does_not_thin_out_a_late_result():
    def compute_rate(lane):
        cases = [*iter_random_cases(InputDomain(lane, batch_size=64), 10)]
        return sum("late-result" in get_situations(case.history) for case in cases) / len(cases)

    assert compute_rate(LANE) >= 0.7 * compute_rate(Messages())
