from random import Random

import pytest

from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.case_params import CutParams, Params
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.domain import InputDomain
from turncheck.strategies.model.model_params import ParamsWithModel, get_case_model
from turncheck.strategies.model.notation import notate, parse
from turncheck.strategies.shrinking.reducer import reduce_case

MODELS = ("a/one", "b/two")


def test_each_model_is_drawn_and_the_default_most_often():
    params, random_float = ParamsWithModel(Params(), MODELS), Random(0).random
    drawn = [get_case_model(params.draw_params(3, random_float)) for _ in range(200)]
    assert set(drawn) == {None, *MODELS}
    assert max(set(drawn), key=drawn.count) is None


@pytest.mark.parametrize(("failing_models", "expected"), [({None, *MODELS}, {}), ({"b/two"}, {"model": "b/two"})])
def test_a_case_keeps_its_model_only_if_the_fault_needs_it(failing_models, expected):
    domain = InputDomain(get_lane("messages"), params=ParamsWithModel(CutParams(), MODELS))

    def choose_failing(cases):
        return next((index for index, case in enumerate(cases) if get_case_model(case.params) in failing_models), None)

    case = Case(parse("U [Ca] Oa [M] U"), {"keep": 2, "folds": [[1, 3]], "model": "b/two"})
    reduced = reduce_case(case, domain, choose_failing)
    assert (notate(reduced.history), reduced.params) == ("U", {"keep": 1, "folds": [], **expected})


def test_a_model_that_is_not_a_string_is_an_error():
    with pytest.raises(TurncheckError, match=r"params\.model=7 is not a string"):
        get_case_model({"model": 7})


def test_every_model_is_drawn_in_small_batches_and_in_a_third_of_the_large_ones():
    generator = BatchGenerator(InputDomain(get_lane("messages"), params=ParamsWithModel(Params(), MODELS)), seed=1)
    has_models = [{*map(get_case_model, generator[index].params)} == {None, *MODELS} for index in range(1, 24, 2)]
    assert has_models[:2] == [True, True]
    assert has_models[3:] == [True, False, False] * 3
