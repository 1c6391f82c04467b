"""Programs that write files, fail, blow up or are interrupted, and their stores."""

import itertools
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import widelimit as wl
from widelimit._copies.store import Store
from widelimit._pytorch.programs.directions import blow_up, sign_of
from widelimit._pytorch.programs.reports import checked_reports

torch = pytest.importorskip("torch")
from widelimit._pytorch.programs.runner import ProgramRunner  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.filterwarnings(
    "ignore::widelimit.RegimeWarning", "ignore::widelimit.AccuracyWarning"
)
X = torch.randn(160, 6, generator=torch.Generator().manual_seed(0))
Y = torch.sin(X[:, :1]) + X[:, 1:2] * X[:, 2:3] / 2
QUICK = {"copies": {32: 2, 64: 1}}


@pytest.fixture(autouse=True)
def in_empty_folder_on_one_thread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def made(monkeypatch):
    """The whole runs that were made."""
    run, made = ProgramRunner.run, []

    def counted(self, wanted):
        made.extend(wanted)
        return run(self, wanted)

    monkeypatch.setattr(ProgramRunner, "run", counted)
    return made


def build(width):
    layers = nn.Linear(6, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(width, 1))


def train(model, lr=1e-4, epochs=2, y=Y):
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for _ in range(epochs):
        for rows in torch.randperm(128).split(32):
            optimizer.zero_grad()
            (model(X[rows]) - y[rows]).square().mean().backward()
            optimizer.step()
        loss = (model(X[128:]) - y[128:]).square().mean().item()
        yield {"test_loss": loss, "r2": 1 - loss / y[128:].var().item()}


def forecast(train, build=build, **options):
    return wl.pytorch.forecast(build, train, 1024, **QUICK | options)


def tune(train, rates, build=build, grid=None, **options):
    return wl.pytorch.tune(build, train, 1024, {"lr": rates} | (grid or {}), **QUICK | options)


def restoring(model):
    reports = list(train(model))
    assert not Path("own").exists()
    Path("own").mkdir()
    torch.save(model.state_dict(), "best.pt")
    model.load_state_dict(torch.load("best.pt"))
    torch.set_grad_enabled(False)
    return reports


def test_the_real_checkpoint_survives_and_gradients_are_on_for_every_run():
    def saving(width):
        Path("shape.txt").write_text(str(width))
        return build(width)

    Path("best.pt").write_bytes(b"a week of training")
    assert forecast(restoring, saving)["test_loss"][-1] < 1
    assert (os.listdir(), Path("best.pt").read_bytes()) == (["best.pt"], b"a week of training")
    assert torch.is_grad_enabled()


def test_resuming_from_the_real_checkpoint_is_refused():
    def resuming(model):
        model.load_state_dict(torch.load("last.pt"))
        return train(model)

    torch.save(build(200).state_dict(), "last.pt")
    with pytest.raises(wl.InputError, match=r"last\.pt.*start afresh"):
        forecast(resuming)


def test_threads_give_the_seeded_answer():
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda _: forecast(train)["test_loss"].tolist(), range(2)))
    assert found == [forecast(train)["test_loss"].tolist()] * 2


def test_a_score_named_report_keeps_its_column():
    found = forecast(lambda model: [{"report": each["test_loss"]} for each in train(model)])
    frame = found.to_frame()
    assert frame["report"].tolist() == found["report"].tolist()
    assert frame["report_"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("sign", "names"),
    [
        (1, "test_loss val/loss valLoss logloss top5_error dice_loss RMSE cross_entropy eval_ppl"),
        (-1, "accuracy val_acc r2 R2 top1 eval_f1 mAP mIoU rougeL"),
        (None, "score luck neg_log_loss accuracy_drop loss_scale accumulated entropy"),
    ],
)
def test_names_tell_the_direction(sign, names):
    assert {name: sign_of(name) for name in names.split()} == dict.fromkeys(names.split(), sign)


def test_tune_follows_the_name_or_refuses():
    found = tune(train, [1e-7, 3e-4], score="r2")
    assert (found.best.params, found.maximize) == ({"lr": 3e-4}, True)
    with pytest.raises(wl.InputError, match=r"'luck' does not tell.*maximize=True"):
        tune(train, [1e-4], score="luck")


def failing(model, lr):
    if lr == 1:
        raise SystemExit(1)
    if lr > 1:
        raise ValueError(f"NaN at {lr}")
    return train(model, lr)


def test_an_exception_marks_its_candidate():
    def fragile(width, heads):
        assert width % heads == 0
        return build(width)

    found = tune(failing, [3, 3e-4, 1], fragile, {"heads": [1, 7]})
    errors = {tuple(each.params.values()): each.error for each in found}
    assert (found.best.params, found.best.error) == ({"lr": 3e-4, "heads": 1}, None)
    assert (errors[3, 1], "sys.exit(1)" in errors[1, 1]) == ("ValueError: NaN at 3", True)
    assert "build(64) failed" in errors[3e-4, 7]
    assert not any(each.diverged for each in found)
    assert "lr=3, heads=1 failed, and so did 4 more" in repr(found)
    assert [each.get_text() for each in found.plot().texts] == ["failed"] * 5
    with pytest.raises(ValueError, match="NaN at 3"):
        tune(failing, [3, 2])


@pytest.mark.parametrize("calm_epochs", [0, 2])
def test_a_loss_that_blows_up_has_diverged(calm_epochs):
    def program(model, lr):
        yield from train(model, 2e-4, calm_epochs)
        yield from train(model, lr)

    found = tune(program, [1e-7, 3.0])
    assert [each.params["lr"] for each in found if each.diverged] == [3.0]


@pytest.mark.parametrize(
    "series",
    [
        {"loss": [1, 50, 0.5]},
        {"train_loss": [1, 0.1, 0.01], "test_loss": [1, 2, 4]},
        {"loss": [5, 4, 3], "kl_loss": [0.01, 0.5, 1]},
        {"critic_loss": [0.01, -3, 5]},
        {"accuracy": [0.01, 0.5, 0.9]},
    ],
    ids=["a spike", "overfitting", "a small term", "either sign", "no loss"],
)
def test_what_is_no_blow_up(series):
    assert blow_up(list(checked_reports(series)), 64, [1, 0.5]) is None


def test_a_search_stops_at_its_limit_with_what_it_has(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    ticks = itertools.count(0, 1e-6)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now + next(ticks))

    def slowing(model, lr):
        for report in train(model, lr):
            clock.now += 50 if lr < 1e-4 and len(model[0].bias) == 64 else 1
            yield report

    found = tune(slowing, [1e-5, 2e-5, 3e-4], seconds=100)
    assert found.best.params == {"lr": 3e-4}
    assert clock.now < 100 + 50
    assert "The time ran out, with 1 of 3" in repr(found)


def test_a_store_serves_the_same_program_only(made):
    options = SimpleNamespace(epochs=2, y=Y, note="")

    def program(model):
        return train(model, epochs=options.epochs, y=options.y)

    def runs_made(**changes):
        vars(options).update(changes)
        expected = forecast(program)["test_loss"].tolist()
        whole = len(made)
        assert forecast(program, store="runs.jsonl")["test_loss"].tolist() == expected
        count = len(made) - whole
        made.clear()
        return "all" if count == whole else count

    assert [runs_made(), runs_made(), runs_made(note="harmless")] == ["all", 0, 1]
    other_test_rows = torch.cat([Y[:128], -Y[128:]])
    assert [runs_made(epochs=3), runs_made(y=other_test_rows)] == ["all", "all"]
    before = Path("runs.jsonl").read_bytes()
    with pytest.raises(wl.InputError, match="another program"):
        forecast(lambda model: train(model, 1e-3), store="runs.jsonl")
    assert (Path("runs.jsonl").read_bytes(), made) == (before, [])


def test_a_forecast_that_the_clock_planned_is_found_whole(made):
    first = forecast(train, copies=None, store="runs.jsonl")
    made.clear()
    again = forecast(train, copies=None, store="runs.jsonl")
    assert (again["test_loss"].tolist(), made) == (first["test_loss"].tolist(), [])


def test_the_first_losses_show_a_change_that_no_code_does(monkeypatch):
    def program(model):
        return train(model, float(os.environ["A_RATE"]))

    for rate in "1e-4", "3e-4":
        monkeypatch.setenv("A_RATE", rate)
        stored = forecast(program, store="runs.jsonl")
    assert stored["test_loss"].tolist() == forecast(program)["test_loss"].tolist()


def test_a_log_history_gives_a_report_for_each_evaluation():
    def logged(step):
        return {"loss": 10 / step, "grad_norm": 1.0, "step": step}

    def evaluated(step):
        return {"eval_loss": 20 / step, "eval_runtime": 0.1, "step": step}

    end = {"train_runtime": 1.0, "train_loss": 6.0, "step": 4}
    history = [logged(1), logged(2), evaluated(2), logged(4), evaluated(4), end]
    assert list(checked_reports(history)) == [
        {"loss": 5, "step": 2, "eval_loss": 10},
        {"loss": 2.5, "step": 4, "eval_loss": 5},
    ]
    assert list(checked_reports([logged(1), end])) == [{"loss": 10, "step": 1}]
    assert list(checked_reports([end])) == [{"train_loss": 6}]


@pytest.mark.filterwarnings("ignore")
def test_lightnings_checkpoints_and_its_answer_to_ctrl_c():
    lightning = pytest.importorskip("lightning")
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, Y), 80)

    class Module(lightning.LightningModule):
        def __init__(self, width, lr):
            super().__init__()
            self.net, self.lr = build(width), lr

        def training_step(self, batch):
            if self.lr < 1e-5 and self.global_step and len(self.net[0].bias) == 64:
                raise KeyboardInterrupt
            return (self.net(batch[0]) - batch[1]).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.lr)

    def fit(model):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            ".", "best", enable_version_counter=False
        )
        trainer = lightning.Trainer(max_epochs=2, callbacks=saver, accelerator="cpu")
        trainer.fit(model, loader)
        model.load_state_dict(torch.load(saver.best_model_path)["state_dict"])
        return {"test_loss": (model.net(X) - Y).square().mean()}

    Path("best.ckpt").write_text("real")
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt) as caught:
        tune(fit, [3e-4, 1e-6], Module)
    assert caught.value.ranking.best.params == {"lr": 3e-4}
    assert (os.listdir(), Path("best.ckpt").read_text()) == (["best.ckpt"], "real")
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.filterwarnings("ignore")
def test_trainer_rotates_only_its_own_checkpoints():
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    rows = [{"x": x, "labels": y} for x, y in zip(X[:64], Y, strict=False)]

    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.net = build(width)

        def forward(self, x, labels):
            return {"loss": (self.net(x) - labels).square().mean()}

    def fit(model):
        each_epoch = dict.fromkeys(("eval_strategy", "save_strategy", "logging_strategy"), "epoch")
        arguments = transformers.TrainingArguments(
            "out",
            per_device_train_batch_size=32,
            save_total_limit=1,
            load_best_model_at_end=True,
            use_cpu=True,
            **each_epoch,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
        trainer.train()
        return trainer.state.log_history

    real = [Path(f"out/checkpoint-{step}/model.safetensors") for step in (2, 500)]
    for path in real:
        path.parent.mkdir(parents=True)
        path.write_text("real")
    losses = forecast(fit, Model)["eval_loss"]
    assert losses[0] > losses[1] > losses[2]
    assert {path: path.read_text() for path in Path().rglob("*.*")} == dict.fromkeys(real, "real")


def test_runs_on_a_dask_worker_may_save_to_one_path():
    from distributed import Client

    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with (
        Client(
            processes=False, n_workers=1, threads_per_worker=2, set_as_default=False, **options
        ) as client,
        wl.config(client=client),
    ):
        found = forecast(restoring)
    np.testing.assert_allclose(found["test_loss"], forecast(train)["test_loss"], rtol=1e-5)
    assert os.listdir() == []


KILLED_SEARCH = """
import os, signal
from widelimit._copies.store import Store
from test_searches import train, tune

append = Store.append

def killed_at_the_fourth(store, entry):
    if len(open("runs.jsonl").readlines()) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    append(store, entry)

Store.append = killed_at_the_fourth
tune(train, [1e-5, 3e-4], store="runs.jsonl")
"""


def test_a_killed_process_loses_only_the_run_that_it_was_making(made, tmp_path):
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "TMPDIR": str(tmp_path)}
    killed = subprocess.run([sys.executable, "-c", KILLED_SEARCH], env=environment, check=False)
    assert killed.returncode == -signal.SIGKILL
    whole, count = tune(train, [1e-5, 3e-4]), len(made)
    resumed = tune(train, [1e-5, 3e-4], store="runs.jsonl")
    assert len(made) - count == count - 3
    np.testing.assert_allclose(
        resumed.to_frame()["test_loss"], whole.to_frame()["test_loss"], rtol=1e-4
    )


def test_a_search_survives_a_lost_dask_worker(monkeypatch):
    from distributed import Client

    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    append, workers = Store.append, []

    def losing_a_worker(store, entry):
        append(store, entry)
        if len(workers) == 2:  # while it holds the shared program, and perhaps a run
            client.sync(workers.pop().close, executor_wait=False)

    monkeypatch.setattr(Store, "append", losing_a_worker)
    with (
        Client(processes=False, n_workers=2, set_as_default=False, **options) as client,
        wl.config(client=client),
    ):
        workers += client.cluster.workers.values()
        found = tune(train, [1e-5, 3e-4], store="runs.jsonl")
        assert len(client.scheduler_info()["workers"]) == 1
    for other in tune(train, [1e-5, 3e-4]), tune(train, [1e-5, 3e-4], store="runs.jsonl"):
        np.testing.assert_allclose(
            found.to_frame()["test_loss"], other.to_frame()["test_loss"], rtol=1e-4
        )


def test_a_file_that_outlives_its_run_is_closed_and_not_lost_in_silence():
    log = SimpleNamespace(file=None)

    def program(model):
        log.file = log.file or open("metrics.csv", "a")  # noqa: SIM115
        log.file.write("a line")
        return train(model)

    with pytest.raises(wl.InputError, match="Open it anew in each call"):
        forecast(program)
    assert (log.file.closed, os.listdir()) == (True, [])


def test_lenient_loading_in_train_is_refused():
    saved = build(1024).state_dict()

    def program(model):
        own = model.state_dict()
        fitting = {name: each for name, each in saved.items() if each.shape == own[name].shape}
        model.load_state_dict(fitting, strict=False)
        return train(model)

    with pytest.raises(wl.InputError, match=r"load_state_dict on '0\.weight'.*from scratch"):
        forecast(program)


def test_a_store_notices_an_environment_variable(monkeypatch):
    def program(model):
        return train(model, epochs=int(os.environ["EPOCHS"]))

    for epochs in 2, 3:
        monkeypatch.setenv("EPOCHS", str(epochs))
        assert len(forecast(program, store="runs.jsonl")["test_loss"]) == epochs


def test_a_score_that_is_not_reported_is_refused_after_one_run(made):
    def program(model, lr):
        return [{"val_loss": each["test_loss"], "r2": 0} for each in train(model, lr)]

    with pytest.raises(wl.InputError, match="as in score='val_loss'"):
        tune(program, [1e-5, 1e-4, 1e-3])
    assert len(made) == 1


@pytest.mark.parametrize(("kind", "warns"), [("Adam", True), ("AdamW", False)])
def test_decay_that_wears_the_weights_away_widens_the_bar(kind, warns):
    def program(model):
        optimizer = getattr(torch.optim, kind)(model.parameters(), 1e-3, weight_decay=10)
        for _ in range(20):
            optimizer.zero_grad()
            (loss := (model(X) - Y).square().mean()).backward()
            optimizer.step()
        return {"loss": loss.item()}

    with warnings.catch_warnings(record=True, action="always") as warned:
        found = forecast(program)
    assert any("wears away" in str(each.message) for each in warned) == warns
    assert not warns or found.error_bar["loss"][0] > 0.3 * found["loss"][0]
