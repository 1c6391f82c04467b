"""Records are plain data, and the only state of a forecast or a search."""

import json

import pytest
from oracles import random_data
from replay import assert_rebuilt_from_records

import widelimit as wl
from widelimit._copies.recipe_runner import RecipeRunner, prepared_rows
from widelimit._copies.records import Record, Run, error_of
from widelimit._training.task import checked_task
from widelimit._wording import parts_of

NET = wl.MLP(width=[300])


def sgd(lr):
    return wl.Recipe("sgd", lr=lr, epochs=3, batch_size=20)


@pytest.mark.usefixtures("only_copies")
@pytest.mark.parametrize(
    "call",
    [
        lambda data: wl.forecast(NET, data, recipe=sgd(0.01), rtol=0.004),
        lambda data: wl.forecast(NET, data, recipe=sgd(0.01), method="kernel", rtol=0.02),
        lambda data: wl.tune(NET, data, map(sgd, (1e-4, 0.01, 0.01, 0.02, 10)), rtol=0.02),
        lambda _: wl.forecast(
            wl.Network("erf", 1, width=130, centered=True),
            wl.GaussianMixture(130, 130, 4),
            [1, 24],
            lr=0.1,
            method="scale_model",
            rtol=0.04,
        ),
    ],
    ids=["recipe", "kernel", "search", "mixture"],
)
def test_records_alone_give_the_answer_and_each_next_plan(call, monkeypatch, rng):
    data = random_data(rng, n=40, m=40, outputs=1)
    assert assert_rebuilt_from_records(lambda: call(data), monkeypatch) > 1


def test_a_failure_survives_json_with_the_arguments_that_it_names(rng):
    data = random_data(rng)
    with pytest.raises(wl.DivergenceError) as caught:
        wl.train(NET, data, recipe=sgd(30))
    runner = RecipeRunner(checked_task(NET, data, sgd(30)), prepared_rows(data), 0, "cpu")
    [record] = runner.run([Run(300, 0)])
    error = error_of(Record(**json.loads(json.dumps(record._asdict(), allow_nan=False))).failure)
    assert vars(error) == vars(caught.value)
    assert "".join(map(str, parts_of(error.args[0]))) == "".join(
        map(str, parts_of(caught.value.args[0]))
    )
