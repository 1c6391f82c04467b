"""`pytorch.forecast` and `pytorch.tune`, on small programs."""

import copy
import itertools
import json
import pickle
import random
import warnings

import numpy as np
import pytest
from replay import assert_rebuilt_from_records

import widelimit as wl
from widelimit.pytorch import forecast, tune

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
WIDTH, COPIES = 1024, [32, 128]
_generator = torch.Generator().manual_seed(0)
X = torch.randn(384, 8, generator=_generator)
Y = (X[:, :4] + X[:, 4:].square()).argmax(1)

# A few tiny copies give wide bars.
rough = pytest.mark.filterwarnings("ignore:At report", "ignore:The scores change so much")


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Residual(nn.Module):
    def __init__(self, d, dropout=0.1):
        super().__init__()
        self.first, self.last = nn.Linear(8, d), nn.Linear(d, 4)
        self.block = nn.Sequential(nn.LayerNorm(d), nn.Linear(d, d), nn.GELU(), nn.Dropout(dropout))

    def forward(self, x):
        x = self.first(x)
        return self.last(x + self.block(x))


def train(model, lr=1e-4, epochs=3, extra_loss=lambda model: 0, after_step=lambda model: None):
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    for epoch in range(epochs):
        model.train()
        for rows in torch.randperm(256).split(64):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(X[rows]), Y[rows], label_smoothing=0.05)
            (loss + extra_loss(model)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            after_step(model)
        with torch.no_grad():
            logits = model.eval()(X[256:])
        loss, right = F.cross_entropy(logits, Y[256:]), (logits.argmax(1) == Y[256:]).float().mean()
        yield {"test_loss": loss, "accuracy": right.item(), "gain": 1 - loss.item(), "epoch": epoch}


def quick(build=Residual, train=train, **options):
    return forecast(build, train, WIDTH, **{"copies": COPIES, "rtol": 0.9} | options)


def real_means(width, runs=6, **options):
    found = []
    for seed in range(runs):
        torch.manual_seed(seed)
        found.append(
            [[float(x) for x in each.values()] for each in train(Residual(width), **options)]
        )
    return dict(zip(("test_loss", "accuracy", "gain"), np.mean(found, axis=0).T, strict=False))


@pytest.fixture(scope="module")
def scores():
    return forecast(Residual, train, 2048, copies=[64, 128, 256], check=1)


def test_a_forecast_holds_the_real_means_where_a_plain_narrow_model_does_not(scores):
    real, plain = real_means(2048), real_means(128)
    np.testing.assert_allclose(scores["test_loss"], real["test_loss"], rtol=0.07)
    assert np.all(plain["test_loss"] > 1.3 * real["test_loss"])
    for name, values in real.items():
        assert np.all(np.abs(scores[name] - values) < scores.error_bar[name] + 0.01), name
    assert (scores["epoch"].tolist(), scores.error_bar["epoch"].max()) == ([0, 1, 2], 0)
    assert len(scores.real["test_loss"]) == 1


def test_scores_are_immutable_and_can_be_stored_and_shown(scores):
    with pytest.raises(ValueError, match="read-only"):
        scores["test_loss"][0] = 0
    assert pickle.loads(pickle.dumps(scores)).to_dict() == json.loads(json.dumps(scores.to_dict()))
    assert scores.to_frame()["accuracy_error_bar"].tolist() == scores.error_bar["accuracy"].tolist()
    assert scores.plot().lines[0].get_ydata().tolist() == scores["test_loss"].tolist()
    assert scores.plot(score="accuracy").get_ylabel() == "accuracy"
    assert "one real run" in repr(scores)


@rough
def test_a_seed_gives_one_answer_and_the_users_random_state_is_restored():
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before, first = state(), quick()
    assert state() == before
    torch.rand(1)
    assert (
        quick()["test_loss"].tolist()
        == first["test_loss"].tolist()
        != quick(seed=1)["test_loss"].tolist()
    )


def test_runs_of_one_number_share_their_batches():
    seen = {}

    def noting(model):
        yield from train(model, epochs=1)
        seen.setdefault(model.first.out_features, []).append(
            (torch.rand(1).item(), random.random())
        )

    quick(train=noting)
    assert seen[32][0] == seen[128][0] != seen[32][1]


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda reports: {"test_loss": [each["test_loss"] for each in reports]},
        lambda r: list(r)[-1],
    ],
    ids=["list", "dict of lists", "dict"],
)
def test_every_form_of_reports(form):
    found = quick(train=lambda model: form(train(model)))
    assert found["test_loss"][-1] == pytest.approx(quick()["test_loss"][-1], rel=0.03)


def runs_bought(**cycles):
    """The number of runs of a program that reports these values in turn, from run to run."""
    cycles = {name: itertools.cycle(values) for name, values in cycles.items()}

    def loop(model):
        next(train(model, epochs=1))
        return {name: next(values) for name, values in cycles.items()}

    with warnings.catch_warnings(action="ignore", category=wl.AccuracyWarning):
        return sum(quick(train=loop, rtol=0.1).cost.runs.values())


CALM, NOISY = ([3, 1.0], [3, 1.01]), ([3, 0.7], [3, 1.3])


@pytest.mark.parametrize("name", ["constraint_loss", "pretrain_val_loss"])
def test_a_noisy_loss_buys_runs_whatever_its_name(name):
    assert runs_bought(test_loss=CALM, **{name: NOISY}) > runs_bought(test_loss=CALM)


@pytest.mark.parametrize("other", [{"loss": CALM}, {"accuracy": ([0.5, 0.9], [0.5, 0.901])}])
def test_a_loss_that_falls_to_zero_beside_another_score_buys_no_runs(other):
    assert runs_bought(fit_loss=([3, 0.001], [3, 0.01]), **other) == runs_bought(**other)


def test_a_count_of_epochs_does_not_stand_in_for_a_noisy_rate():
    assert runs_bought(epoch=[[1, 2]], accuracy=([0.3, 0.5], [0.5, 0.8])) > runs_bought(loss=CALM)


@pytest.mark.parametrize(
    "call",
    [
        lambda: quick(train=lambda model: train(model, epochs=2 + (len(model.first.bias) > 32))),
        lambda: quick(FunctionalDropout),
        lambda: tune(Residual, nan_above, 2048, {"lr": [1e-8, 1e-4, 2e-4, 3e-4, 1]}, copies=COPIES),
    ],
    ids=["stopped early", "corrected", "search"],
)
def test_a_programs_records_are_its_only_state(call, monkeypatch):
    assert_rebuilt_from_records(call, monkeypatch)


def test_scores_keep_to_their_bounds():
    def rising(model):
        next(train(model))
        share = 1 - 4 / model.first.out_features**0.9 + 0.045
        yield {"val_acc": min(share, 0.999), "r2": share, "free": share}

    found = quick(train=rising, bounds={"r2": (None, 1)})
    assert found["val_acc"] <= 1
    assert found["r2"] <= 1 < found["free"]


def test_runs_that_stop_early_end_with_the_shortest():
    with pytest.warns(wl.RegimeWarning, match="stopped after 2 to 3 reports"):
        found = quick(train=lambda model: train(model, epochs=2 + (model.first.out_features > 32)))
    assert len(found["test_loss"]) == 2
    assert "shortest" in found.notes[0]


@pytest.mark.filterwarnings("ignore::widelimit.AccuracyWarning")
def test_a_width_that_would_not_fit_in_memory():
    found = forecast(Residual, lambda model: train(model, lr=1e-7), 2**20, rtol=0.9)
    assert found.cost.real_seconds > 1000 * found.cost.seconds


@rough
def test_widths_that_build_rejects_are_passed_over():
    def build(d):
        assert d % 12 == 0
        return Residual(d)

    assert all(width % 12 == 0 for width in forecast(build, train, 3072, rtol=0.9).cost.runs)


def test_check_widens_the_bar_where_the_real_model_disagrees():
    def odd_when_wide(model):
        return train(model, lr=1e-6 if model.first.out_features == WIDTH else 1e-4)

    with pytest.warns(wl.AccuracyWarning, match="At report 2 the real model has"):
        found = quick(train=odd_when_wide, check=2)
    assert np.all(
        np.abs(found["test_loss"][:2] - found.real["test_loss"]) <= found.error_bar["test_loss"][:2]
    )
    assert found.error_bar["test_loss"][2] > 2 * quick().error_bar["test_loss"][2]


class FunctionalDropout(Residual):
    def forward(self, x):
        return self.last(F.dropout(self.block(self.first(x)), 0.05, self.training))


def test_a_loss_that_is_not_the_models_draws_a_warning():
    history = []

    def keeping_history(model):
        history.extend(train(model))
        return history[:3]

    with pytest.warns(wl.AccuracyWarning, match="'test_loss' is the same in every run"):
        quick(train=keeping_history)


def test_a_wide_layer_that_train_adds_is_refused():
    def with_a_head(model):
        return train(nn.Sequential(model, nn.Linear(model.out_features, 4)))

    with pytest.raises(wl.InputError, match=r"shape \(4, 128\) that is not in the model"):
        quick(lambda d: nn.Linear(8, d), with_a_head)


def test_a_small_model_is_trained_for_real_and_that_is_said():
    assert "real model itself" in forecast(Residual, train, 48, rtol=0.9).notes[0]


def test_restoring_its_own_checkpoint_is_fine():
    def restoring(model):
        for epoch, report in enumerate(train(model)):
            if epoch == 0:
                saved = copy.deepcopy(model.state_dict())
            model.load_state_dict(saved)
            yield report

    assert len(quick(train=restoring)["test_loss"]) == 3


def by_hand(model):
    F.cross_entropy(model(X), Y).backward()
    for parameter in model.parameters():
        parameter.data -= 0.01 * parameter.grad
    yield {"loss": 1.0}


def drawing_again(model):
    model.first.reset_parameters()
    return train(model)


def loading_another(model):
    for report in train(model):
        model.load_state_dict(Residual(model.first.out_features).state_dict())
        yield report


def reporting(*reports):
    def loop(model):
        list(train(model, epochs=1))
        return reports[0] if len(reports) == 1 else iter(reports)

    return loop


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"build": lambda d: Residual(64), "copies": None}, "ignores the width"),
        ({"build": lambda d: nn.MultiheadAttention(d, 512)}, r"build\(128\) failed.*choose widths"),
        ({"build": lambda d: nn.MultiheadAttention(d, 1024), "copies": None}, "List at least two"),
        ({"train": by_hand}, "never stepped a torch.optim optimiser"),
        ({"train": lambda model: train(Residual(8))}, "never stepped"),
        ({"train": drawing_again}, "draws or loads 'first.weight' again"),
        ({"train": loading_another}, "loads another model's weights"),
        ({"train": reporting(None)}, "returned nothing"),
        ({"train": reporting([])}, "made no report"),
        ({"train": reporting(0.5, 0.4)}, "reported 0.5, and not a dict"),
        ({"train": reporting({"loss": "low"})}, "reported str for 'loss'"),
        ({"train": reporting({"a": 1, "b": 2}, {"a": 1})}, "gave 'b' in only one"),
        ({"train": reporting([{"loss": X}])}, r"Tensor of shape \(384, 8\)"),
        ({"train": reporting({"a": [1, 2], "b": [1]})}, "unequal lengths"),
        ({"train": lambda model: list(train(model)), "check": 1}, "needs a train that yields"),
        ({"copies": [64]}, "at least two widths below 1024"),
        ({"bounds": {"los": (0, 1)}}, "names 'los'"),
        ({"bounds": {"test_loss": (0, 0.1)}}, "Widen the bounds"),
        ({"bounds": {"test_loss": 1}}, "a low and a higher end"),
        ({"seconds": 1e-4}, "a single run takes longer"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(wl.InputError, match=message):
        quick(**options)


def test_the_users_exception_keeps_its_traceback_and_gains_the_width():
    def failing(model):
        yield {"loss": {}["missing"]}

    with pytest.raises(KeyError) as caught:
        quick(train=failing)
    assert caught.traceback[-1].name == "failing"
    assert "width 32" in caught.value.__notes__[0]


def nan_above(model, lr):
    for report in train(model, lr, epochs=2):
        yield report | ({"test_loss": np.nan} if lr > 0.1 else {})


def test_nan_is_a_divergence():
    with pytest.raises(wl.DivergenceError, match="report 1 has test_loss=nan"):
        quick(train=lambda model: nan_above(model, 1))


@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning", "ignore:The scores change so much")
def test_tune_routes_the_grid_and_goes_past_a_divergence():
    grid = {"lr": [1e-6, 3e-4, 1.0], "dropout": [0.0], "width": [256, 2048]}
    found = tune(Residual, nan_above, None, grid, copies=[32, 64])
    assert found.best.params == {"lr": 3e-4, "dropout": 0.0, "width": 2048}
    assert [each.diverged for each in found] == [False] * 4 + [True] * 2
    assert found.to_frame()["test_loss"][0] == found.best.scores["test_loss"].min()
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["candidates"][5]["diverged"]
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    assert found.plot().get_yticklabels()[0].get_text() == "lr=0.0003, dropout=0.0, width=2048"


@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning", "ignore::widelimit.AccuracyWarning")
def test_tune_gives_a_hopeless_candidate_one_run():
    found = tune(Residual, train, 2048, {"lr": [1e-8, 1e-4, 2e-4, 3e-4]}, copies=COPIES)
    last, real = found.candidates[-1], real_means(2048, runs=2, lr=1e-8)["test_loss"]
    assert (last.params, last.dropped, last.scores.cost.runs) == ({"lr": 1e-8}, True, {32: 1})
    assert "one copy of width 32" in last.scores.notes[0]
    assert (np.abs(last.scores["test_loss"] - real) < last.scores.error_bar["test_loss"]).all()


def test_one_uncertain_report_draws_a_warning():
    def with_a_spike(model):
        for place, report in enumerate(train(model, epochs=8)):
            yield {
                "test_loss": report["test_loss"] * (1 + (place == 0) * 299 / len(model.first.bias))
            }

    with pytest.warns(wl.AccuracyWarning, match="At report 1, test_loss may be"):
        forecast(Residual, with_a_spike, WIDTH, copies=[64, 128, 256], rtol=0.9)


def test_tune_notes_a_winning_score_that_is_uncertain():
    def noisy(model, lr):
        for report in train(model, lr):
            yield {"test_loss": report["test_loss"], "luck": torch.rand(1).item() ** 8}

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wl.AccuracyWarning)
        found = tune(
            Residual,
            noisy,
            WIDTH,
            grid={"lr": [1e-4]},
            score="luck",
            maximize=False,
            copies=[64, 128, 256],
        )
    assert any("The best luck is known only roughly" in note for note in found.notes)


def test_tune_warns_of_ranking_the_lowest_accuracy_first():
    with pytest.warns(wl.RegimeWarning, match="give maximize=True"):
        tune(
            Residual,
            train,
            WIDTH,
            {"lr": [1e-4]},
            score="accuracy",
            maximize=False,
            copies=[32, 64],
            rtol=0.9,
        )


def test_tune_can_maximise():
    options = {"score": "accuracy", "maximize": True, "copies": [32, 64], "rtol": 0.9}
    assert tune(Residual, train, WIDTH, {"lr": [1e-7, 1e-4]}, **options).best.params == {"lr": 1e-4}


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"rate": [1]}, {}, "'rate', which neither build nor train names"),
        ({"lr": 0.1}, {}, "must list some values for 'lr'"),
        ({"lr": [1e-4]}, {"score": "loss", "seconds": 600}, "score='loss' is not among those"),
    ],
)
def test_bad_grids(grid, options, message):
    with pytest.raises(wl.InputError, match=message):
        tune(Residual, train, WIDTH, grid, copies=COPIES, **options)


def test_copies_train_on_a_dask_cluster():
    from distributed import Client

    options = {
        "processes": False,
        "protocol": "tcp",
        "n_workers": 1,
        "threads_per_worker": 2,
        "dashboard_address": None,
    }
    with (
        Client(set_as_default=False, host="127.0.0.1", **options) as client,
        wl.config(client=client),
    ):
        found = quick()
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 4
    np.testing.assert_allclose(found["test_loss"], quick()["test_loss"], rtol=1e-5)


@pytest.mark.filterwarnings(
    "ignore::UserWarning:lightning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)
def test_a_lightning_trainer_gives_what_a_plain_loop_does():
    lightning = pytest.importorskip("lightning")
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X[:256], Y[:256]), 64)

    class Module(lightning.LightningModule):
        def __init__(self, d):
            super().__init__()
            self.net = Residual(d, dropout=0)

        def training_step(self, batch):
            return F.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=1e-4)

    def by_trainer(model):
        quiet = dict.fromkeys(
            ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        )
        lightning.Trainer(max_epochs=2, gradient_clip_val=1.0, accelerator="cpu", **quiet).fit(
            model, loader
        )
        return {"test_loss": model.training_step((X[256:], Y[256:]))}

    def by_loop(model):
        optimizer = model.configure_optimizers()
        for batch in [*loader, *loader]:
            optimizer.zero_grad()
            model.training_step(batch).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return {"test_loss": model.training_step((X[256:], Y[256:]))}

    found, expected = (quick(Module, loop)["test_loss"] for loop in (by_trainer, by_loop))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_an_optuna_study_on_copies_picks_the_real_models_rate():
    optuna, rates = pytest.importorskip("optuna"), [2e-5, 4e-4, 3e-2]

    def objective(trial):
        model = wl.pytorch.narrow(Residual, WIDTH, to=128)
        return list(train(model, trial.suggest_categorical("lr", rates)))[-1]["test_loss"].item()

    torch.manual_seed(0)
    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"lr": rates}, seed=0))
    study.optimize(objective)
    assert study.best_params["lr"] == min(
        rates, key=lambda lr: real_means(WIDTH, 2, lr=lr)["test_loss"][-1]
    )


def test_what_cannot_be_described_is_sent_here():
    model = Residual(8)
    for refused in (
        lambda: wl.MLP.from_torch(model),
        lambda: wl.Recipe.from_torch(torch.optim.RMSprop(model.parameters()), epochs=1),
    ):
        with pytest.raises(
            wl.InputError, match=r"(?s)def build.*wl.pytorch.forecast\(build, train"
        ):
            refused()
