"""Forecasts under a recipe, and `tune`. They are random, so they are held to their error bars."""

from programs import WITHIN_BARS, add_objects, axes, program, table
from programs_recipes import curve_and_views, describe_recipe, short_recipe

import widelimit as wl


def with_many_test_rows(**options):
    """So that an error rate moves in steps that are finer than its error bar."""
    return table(64, 150, **options)


def _with_columns(curve):
    return curve, {name: len(column) for name, column in curve.to_frame().items()}


SGD = short_recipe("sgd", lr=0.05)
FORECASTS = {
    "classes": (
        wl.MLP("relu", 2, width=512),
        with_many_test_rows(classes=3),
        short_recipe(lr=2e-4),
    ),
    "regression": (wl.MLP("tanh", 1, width=2048), with_many_test_rows(), short_recipe(lr=1e-4)),
    "narrow": (wl.MLP("gelu", 1, width=32), with_many_test_rows(classes=2), short_recipe()),
    "mixture": (wl.MLP("relu", 1, width=512), wl.GaussianMixture(64, 10, 2), SGD),
    "network": (wl.Network("erf", 1, width=1024, bias_std=0.3), with_many_test_rows(), SGD),
}


@program(
    WITHIN_BARS,
    **{name: {"name": name} for name in FORECASTS},
    named={"name": "regression", "method": "scale_model", "rtol": 0.05, "seed": 3},
)
def forecast_by_recipe(name, **options):
    net, data, recipe = FORECASTS[name]
    return _with_columns(wl.forecast(net, data, recipe=recipe, **options))


@program(WITHIN_BARS, classes={"classes": 3}, regression={})
def kernel_by_recipe(**task):
    net = wl.Network("relu", 2, width=10**5, bias_std=0.3)
    recipe = short_recipe("sgd", lr=0.5, momentum=0.5)
    data = with_many_test_rows(**task)
    return _with_columns(wl.forecast(net, data, recipe=recipe, method="kernel"))


def _ranking(**options):
    """The wider network at the middle rate wins by far, and the highest rate diverges."""
    # A small readout steadies the losers, whose loss stays near its start and gets few runs.
    nets = [wl.MLP("tanh", 1, width=width, init=["torch", (0.1, 0)]) for width in (8, 512)]
    recipes = [short_recipe("sgd", lr=lr) for lr in (1e-4, 0.003, 100)]
    return wl.tune(nets, with_many_test_rows(), recipes, **options)


def _lowest_loss(candidate):
    """With what `comparisons.py` needs to tell how well it is known. Only the loss is compared."""
    return {
        "lowest_loss": candidate["test_loss"],
        "error_bar": candidate["error_bar"],
        "stderr": candidate["curve"]["stderr"]["test_loss"][candidate["best_epoch"]],
        "dropped": candidate["dropped"],
    }


def candidate_scores(candidate):
    """From `Candidate.to_dict`, without what depends on where the search spent its runs."""
    exact = "net", "recipe", "activation", "depth", "width", "optimizer", "lr", "diverged"
    random = "test_error", "best_epoch", "dropped", "curve"
    return {name: candidate[name] for name in exact} | {
        "loss": None if candidate["diverged"] else _lowest_loss(candidate),
        "has": {name: name in candidate for name in random},
    }


def ranked(candidates):
    """The winner, and then all by name, since ties may come in any order."""
    return {
        "best": candidate_scores(candidates[0]) | {"curve": candidates[0]["curve"]},
        "count": len(candidates),
        "all": {f"{each['net']} {each['recipe']}": candidate_scores(each) for each in candidates},
    }


@program(WITHIN_BARS, default={}, options={"rtol": 0.05, "seed": 5, "backend": "cpu"})
def tune(**options):
    found = _ranking(**options)
    best, last = found.best, found.candidates[-1]
    return [
        ranked([each.to_dict() for each in found]),
        [repr(best.net), describe_recipe(best.recipe), best.diverged],
        _lowest_loss(best.to_dict() | {"test_loss": best.test_loss, "error_bar": best.error_bar}),
        [last.diverged, last.curve, last.test_loss, len(found), found[0] is best],
        {name: len(column) for name, column in found.to_frame().items()},
    ]


def _use_candidate(candidate):
    names = "curve", "diverged", "dropped", "test_loss", "error_bar"
    fields = {name: getattr(candidate, name) for name in names}
    return candidate, fields, repr(candidate.net), describe_recipe(candidate.recipe)


def _use_ranking(found):
    candidates = [_use_candidate(each) for each in found]
    return candidates, found.best, found.notes, found.to_frame(), found.plot(axes())


def _forecast_curve():
    net, data, recipe = FORECASTS["narrow"]
    return wl.forecast(net, data, recipe=recipe, rtol=0.1)


# What was stored is no longer random, so these open exactly, notes and all.
add_objects(
    {
        "curve with error bars": (_forecast_curve, curve_and_views),
        "ranking with divergence": (lambda: _ranking(rtol=0.1), _use_ranking),
        "candidate": (
            lambda: wl.tune(wl.MLP(width=[5]), table(classes=2), SGD, rtol=0.2).best,
            _use_candidate,
        ),
    }
)
