"""Signature matching: when two failures are the same fault."""

import pytest

from turncheck import parse
from turncheck.harness.engine.signature import build_signature, deserialize_signature, serialize_signature
from turncheck.harness.kinds.base.runtime_violations import normalize_throw_site
from turncheck.oracles.masking import mask_message
from turncheck.oracles.violations import Symptom, ViolationKey
from turncheck.strategies.lanes import LANES
from turncheck.strategies.model.features import extract_features

LOST = ViolationKey("row-missing", Symptom("lost", "row of user"))


def get_features(notation):
    return extract_features(LANES["messages"].parse_history(parse(notation)), LANES["messages"])


@pytest.mark.parametrize(
    ("reduced", "also_failing", "other", "covered"),
    [
        ("U [Ca] N Oa", [], "U [Ca] N Oa", True),
        ("U [Ca] N Oa", [], "U [M] U [R Ca Cb] Ob N Oa:error U", True),
        ("U [Ca] N Oa", [], "U N [Ca] Oa U", False),
        ("U [Ca] N Oa", [], "U N [Ca] B Oa", False),
        ("U [Ca] U Oa", [], "U [Ca] N Oa", False),
        ("U [Ca] U Oa", ["U [Ca] N Oa"], "U [Ca] N Oa", True),
        ("U [Ca] U Oa", ["U [Ca] N Oa"], "U [Ca] B Oa", False),
        ("U U", [], "U [Ca] U Oa", False),
        ("U U", ["U [M] U"], "U [Ca] U Oa", True),
        ("N", [], "U [Ca] N Oa", False),
        ("N", ["U N"], "U [Ca] N Oa", True),
        ("U [Ca Cb Cc] Oa Ob Oc", [], "U [Ca Cb] Oa Ob [Cc] Oc U", False),
        ("U [Ca]", [], "U [Ca] Oa", False),
        ("U [Ca]", ["U [Ca] Oa"], "U [Ca] Oa", True),
        ('U [Ca] Oa""', [], "U [Ca] Oa:huge", False),
        ("U [Ca] Oa:odd", [], "U [Ca] Oa:huge", False),
        ("U [Ca] Oa:huge", [], "U:huge [Ca] Oa", False),
        ("U [M]:aborted", ["U [M]:error"], "U [M]:length", False),
        ("U " * 12, [], "U U U", False),
        ("U", [], "K [R M] B", True),
    ],
)
def test_a_signature_covers_inputs_with_all_required_features(reduced, also_failing, other, covered):
    signature = build_signature(LOST, get_features(reduced), map(get_features, also_failing))
    assert signature.covers(LOST, get_features(other)) is covered
    assert deserialize_signature(LOST.rule, serialize_signature(signature)) == signature


@pytest.mark.parametrize(
    "key",
    [
        ViolationKey("row-extra", LOST.symptom),
        ViolationKey("row-missing", Symptom("lost", "row of custom")),
        ViolationKey("crash", Symptom()),
    ],
)
def test_a_signature_covers_no_other_violation(key):
    assert not build_signature(LOST, get_features("U")).covers(key, get_features("U"))


@pytest.mark.parametrize(
    ("first", "other", "same"),
    [
        ("row=57 expectedRole=toolResult actualRole=user", "row=2 expectedRole=assistant actualRole=custom", True),
        ("no result for call_1|fc_1", "no result for ns.tool_7:0", True),
        ("no result for call_a", "no result for call_12", True),
        ("cannot parse 'question #1 é漢😀'", "cannot parse 'output #22'", True),
        ('planned ["user"], found []', 'planned ["user", "assistant", "user"], found ["user"]', True),
        ("expected user,assistant,toolResult but got user", "expected user but got developer,user", True),
        ("KeyError: 'content'", "KeyError: 'summary_id'", False),
        ("the plan is too long", "the plan is too short", False),
    ],
)
def test_masking_removes_input_dependent_text_from_a_message(first, other, same):
    assert (mask_message(first) == mask_message(other)) is same


@pytest.mark.parametrize("location", ["plan (/a/src/plan.ts:12:3)", r"plan (C:\b c\plan.ts:40:1)", "plan (plan.ts:7)"])
def test_a_throw_site_is_independent_of_directory_and_line(location):
    assert normalize_throw_site(location) == "plan in plan.ts"
