import pytest

from turncheck.oracles.properties.comparison import find_differences
from turncheck.strategies.model.notation import parse_rows

USER, CALL, NOTICE, RESULT = ROWS = parse_rows("U [Ca] S Oa")


def replace_first_part(row, **fields):
    return row._replace(parts=(row.parts[0]._replace(**fields),))


@pytest.mark.parametrize(
    ("actual", "rules"),
    [
        (ROWS, []),
        ([USER._replace(flags=frozenset({"blocks"}), item_id="msg_9"), CALL, NOTICE, RESULT], []),
        ([USER, CALL, RESULT, NOTICE], ["row-order"]),
        ([USER, RESULT, CALL, NOTICE], ["row-order"]),
        ([USER, CALL, NOTICE, replace_first_part(RESULT, call_id="other")], ["pairing"]),
        ([USER, CALL, RESULT], ["row-missing"]),
        ([USER, CALL, NOTICE, RESULT, RESULT], ["row-extra"]),
        ([USER, CALL, NOTICE._replace(role="user"), RESULT], ["role"]),
        ([USER, CALL, NOTICE, replace_first_part(RESULT, text="other")], ["content"]),
        ([USER, CALL, NOTICE, replace_first_part(RESULT, error=True)], ["content"]),
        ([USER, replace_first_part(CALL, text="{}"), NOTICE, RESULT], ["content"]),
        ([CALL, RESULT, NOTICE], ["row-missing", "row-order"]),
    ],
)
def test_differences_are_reported_under_the_first_matching_rule(actual, rules):
    assert [fault.rule for fault in find_differences(ROWS, actual, lambda part: "input")] == rules
