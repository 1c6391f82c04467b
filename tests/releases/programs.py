"""Small programs that cover the public interface. They use public names alone.

`record.py` saves what a release answers, and `test_releases.py` holds later versions to that. So a
program is never changed: add another, which the next release will answer. Those added since the
first release are in the files `programs_*.py`, and `all_programs.py` gathers them.
"""

import contextlib
import csv
import dataclasses
import io
import json
import shlex
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np

import widelimit as wl
from widelimit import estimators, two_layer

# Of an array's largest value. Rounding differs between processors, and these paths magnify it.
EXACT, ITERATIVE, SINGLE = 1e-9, 1e-6, 1e-4
# In place of a tolerance, for random estimates. Later versions may choose other copies and other
# numbers of runs, so their curves need only agree within the error bars.
WITHIN_BARS = "within bars"
PROGRAMS = {}
NEED_TORCH = set()  # names in PROGRAMS and OBJECTS


def program(tolerance=EXACT, *, needs_torch=False, **cases):
    """List a function, or with `cases`, a call of it for each set of keywords."""

    def register(function):
        for name, keywords in (cases or {"": {}}).items():
            label = f"{function.__name__} {name}".strip()
            assert label not in PROGRAMS, label
            PROGRAMS[label] = (lambda keywords=keywords: function(**keywords)), tolerance
            if needs_torch:
                NEED_TORCH.add(label)
        return function

    return register


def each(argument, names):
    return {name: {argument: name} for name in names.split()}


def plain(value):
    """Lists, dicts, text and numbers, from whatever the library returns."""
    if hasattr(value, "to_dict"):
        return plain(value.to_dict("list") if hasattr(value, "iloc") else value.to_dict())
    if hasattr(value, "lines"):  # a plot
        return [plain(line.get_xydata()) for line in value.lines]
    if dataclasses.is_dataclass(value):
        shown = [field.name for field in dataclasses.fields(value) if field.repr]
        return {name: plain(getattr(value, name)) for name in shown if name[0] != "_"}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def axes():
    from matplotlib.figure import Figure

    return Figure().subplots()


def table(n=40, m=12, p=6, classes=0, outputs=None):
    rng = np.random.RandomState(7)  # the one generator whose stream NumPy has frozen
    X = rng.standard_normal((n + m, p))
    y = np.tanh(X @ rng.standard_normal((p, classes or outputs or 1)) / np.sqrt(p))
    y = y.argmax(axis=1) if classes else y if outputs else y[:, 0]
    return wl.Dataset(X[:n], y[:n], X[n:], y[n:])


def relu6(x):
    return np.clip(x, 0, 6)


NET = wl.Network("relu", 2, weight_std=1.4, bias_std=0.2)
SINE = wl.Network("sin", 3, centered=True)
MIXTURE = wl.GaussianMixture(120, 150, 2)
STEPS = [0, 1, 3, 10, 40]


@program(
    **each("name", "linear relu leaky_relu abs erf gelu sin cos tanh sigmoid softplus elu silu")
)
def activation(name):
    function = getattr(wl.activations, name)()
    net, X = wl.Network(function, 3, weight_std=1.2, bias_std=0.3), table(5).X
    return {
        "values": function(np.linspace(-2, 2, 5)),
        "hermite": function.hermite(6, 1.3),
        "moments": function.moments(0.7),
        "kernels": wl.kernels(net, X),
        "coefficients": wl.coefficients(net),
    }


@program()
def other_activations():
    functions = [
        wl.activations.leaky_relu(0.2),
        wl.activations.elu(0.5),
        wl.activations.softplus(2),
        wl.Activation(relu6),
        wl.Activation(np.arctan, lambda x: 1 / (1 + x * x), name="atan"),
    ]
    net = wl.Network(functions, centered=True)
    return repr(net), [f.hermite(4) for f in functions], wl.kernels(net, table(5).X)


@program()
def descriptions():
    data = table(20, classes=3)
    parts = wl.Dataset(data.X, list("ab") * 10).split(0.3, seed=2).standardized().subset(6, seed=1)
    sample = wl.GaussianMixture(4, 3, 2).sample(2, seed=5)
    return [
        [
            [repr(d), d.task, d.n, d.p, d.classes, d.X, d.y, d.X_test, d.y_test]
            for d in (parts, sample)
        ],
        wl.Network("tanh", width=[8, 5], weight_std=2, bias_std=0.5).standard_scales(3, 0.1),
    ]


@program(double={"dtype": "float64"})
def matrices(dtype):
    X, Y = table(5, 3).X, table(5, 3).X_test
    return [
        wl.ck(NET, X, Y, dtype=dtype),
        wl.ntk(NET, X, Y, dtype=dtype),
        wl.ntk(wl.Network("erf", 60), X, dtype=dtype),
        wl.equivalent_kernels(SINE, X, dtype=dtype),
        wl.equivalent_kernels(NET, X, Y, dtype=dtype),
    ]


program(SINGLE, single={"dtype": "float32"})(matrices)


@program()
def theory():
    found = wl.spectrum(SINE, mixture=MIXTURE)
    return [
        wl.coefficients(SINE).layers,
        found,
        found.pdf(np.linspace(*found.support, 7)[1:-1]),
        found.plot(axes(), sample=False).lines[0].get_xdata()[::40],
    ]


@program(law={"law": wl.MarchenkoPastur(2)}, signal={"law": wl.SignalMeasure(0.5, 3)})
def measure(law):
    x = np.array([0.5, 1, 2])
    transform = law.stieltjes(x + 0.3j)
    return [
        [law.support, sorted(law.atoms.items()), law.pdf(x), law.cdf(x), law.ppf(x / 2.5)],
        [law.rvs(4, 3), transform.real, transform.imag, law.expect(np.sqrt)],
    ]


OPTIONS = {
    "default": {"steps": None},
    "discrete": {"discrete": True, "subtract_init": True},
    "ridge": {"ridge": 0.01, "reduction": "mean", "lr": 0.2, "steps": [0, 2.5, np.inf]},
}


@program(**OPTIONS)
def asymptotic(steps=STEPS, **options):
    return [wl.forecast(net, MIXTURE, steps, **options) for net in (NET, SINE)]


@program(**OPTIONS)
def dense(steps=STEPS, **options):
    data = table(), table(classes=3), table(outputs=2), wl.Dataset(table().X, table().y)
    return [wl.forecast(NET, each, steps, solver="dense", **options) for each in data]


@program(ITERATIVE, **OPTIONS)
def lanczos(steps=STEPS, **options):
    data = table(400, 30, 12), table(400, 30, 12, classes=3)
    return [wl.forecast(NET, each, steps, solver="lanczos", seed=3, **options) for each in data]


@program(ITERATIVE, **each("solver", "auto dense lanczos"))
def on_a_mixture(solver):
    return [
        wl.forecast(SINE, MIXTURE, STEPS, method=method, solver=solver, seed=1)
        for method in ("kernel", "equivalent")
    ]


@program(ITERATIVE)
def probed_error_rate():
    return wl.forecast(NET, table(300, 500, classes=2), STEPS)


@program(SINGLE)
def within_a_budget():
    with wl.config(threads=1, memory="12MB", progress=False, backend="cpu"):
        return wl.forecast(NET, table(2500, 20, 30), STEPS, subtract_init=True, dtype="float32")


@program()
def linearized():
    net = wl.Network(["sin", "relu"], width=[300, 200], weight_std=1.2, centered=True)
    return wl.forecast(net, MIXTURE, STEPS, method="linearized")


@program(WITHIN_BARS, centred={"centered": True}, biased={"bias_std": 0.3})
def scale_model(**network):
    net, mixture = wl.Network("tanh", 2, width=260, **network), wl.GaussianMixture(256, 256, 1)
    return wl.forecast(net, mixture, [0, 5, 30], method="scale_model", rtol=0.2, seed=4)


@program(ITERATIVE, **each("solver", "dense lanczos"))
def predict(solver):
    data = table(200, classes=3)
    return [
        wl.predict(NET, data, data.X_test, 30, solver=solver, discrete=True),
        wl.predict(NET, table(200), data.X_test, solver=solver, ridge=0.1),
        wl.predict(SINE, MIXTURE, table(p=150).X_test, method="equivalent", solver=solver),
    ]


@program()
def sweep():
    grids = (
        wl.sweep([NET, SINE], [MIXTURE, wl.GaussianMixture(50, 200, 1)], STEPS),
        wl.sweep([NET, SINE], [table(), table(20)]),
    )
    return [
        [grid.shape, grid.test_loss, grid.time, grid[1, 0], grid.to_frame(), grid.plot(axes())]
        for grid in grids
    ]


@program()
def curve_views():
    curve = wl.forecast(NET, table(classes=3), STEPS)
    return repr(curve), curve.to_frame(), curve.plot(axes()), curve.plot(axes(), metric="error")


@program(
    plain={},
    repeated={"repeats": 3, "seed": 11},
    ridge={"ridge": 0.05, "reduction": "mean", "subtract_init": True, "lr": 0.1},
)
def train(dtype="float64", **options):
    nets = (
        wl.Network("tanh", width=[24, 16], weight_std=1.3, bias_std=0.4, centered=True),
        wl.Network(np.arctan, 1, width=20),
    )
    data = table(), table(classes=3), wl.GaussianMixture(20, 30, 2)
    return [wl.train(net, d, [20, 0, 7], dtype=dtype, **options) for net in nets for d in data]


program(SINGLE, single={"dtype": "float32", "repeats": 2})(train)


RECIPES = {
    "adamw": {"optimizer": "adamw", "schedule": "cosine", "warmup": 2},
    "sgd": {"optimizer": "sgd", "momentum": 0.9, "loss": "mse"},
}


def _recipe(lr=0.01, **options):
    return wl.Recipe(lr=lr, epochs=3, batch_size=16, **options)


@program(**RECIPES)
def train_by_recipe(**options):
    net = wl.MLP("gelu", width=[12, 8], norm=["layer", "batch"], dropout=0.1)
    return wl.train(net, table(classes=3), recipe=_recipe(**options), repeats=2, dtype="float64")


@program(ntk={}, ck={"kernel": "ck", "ridge": 0.1}, early={"time": 0.5, "ridge": 0})
def estimator(**options):
    data, classes = table(outputs=2), table(classes=3)
    regressor = estimators.NTKRegressor("erf", 2, bias_std=0.3, **options).fit(data.X, data.y)
    classifier = estimators.NTKClassifier(**options).fit(classes.X, classes.y.argmax(axis=1))
    return [
        [regressor.ridge_, regressor.dual_coef_, regressor.predict(data.X_test, return_std=True)],
        [classifier.decision_function(data.X_test), classifier.predict(data.X_test)],
    ]


MODELS = each("model", "second_layer vanishing lazy_paired lazy_iid mirrored")


@program(**MODELS)
def risk(model):
    setting = {"ridge": [[0], [0.1]]} if model == "second_layer" else {"time": [[3], [np.inf]]}
    found = two_layer.risk(model, "tanh", [0.3, 1.7], 2.5, nonlinear_var=0.1, **setting)
    return found, found.plot(axes())


@program(SINGLE)
def best_settings():
    return (
        two_layer.best_ridge("second_layer", "relu", 0.5, [0.7, 2]),
        two_layer.best_time("vanishing", "tanh", [0.4, 2]),
    )


@program(ITERATIVE, **MODELS)
def simulate(model):
    # One time in each call: the first release let a value depend on the other times asked for.
    settings = [{"ridge": [[0], [0.1]]}] if model == "second_layer" else [{"time": 2}, {"time": 6}]
    sizes = {"repeats": 2, "n_test": 30, "seed": 2}
    return [
        *(two_layer.simulate(model, "tanh", 20, 8, [10, 60], **sizes, **each) for each in settings),
        two_layer.simulate(model, "tanh", 20, 60, 80, teacher="relu", **sizes),
    ]


@program(ITERATIVE)
def trajectories():
    found = two_layer.simulate("mirrored", "relu", 20, 4, 4, time=3, repeats=1, trajectories=True)
    return found.trajectories[::10]


@program()
def refusals():
    def ancestry(call):
        try:
            call()
        except wl.WidelimitError as error:
            return [isinstance(error, kind) for kind in kinds]

    def cramped():
        with wl.config(memory=1000):
            wl.kernels(NET, table().X)

    kinds = wl.InputError, wl.MemoryBudgetError, wl.DivergenceError, wl.BackendError, ValueError
    calls = (
        lambda: wl.Network("relu"),
        lambda: wl.forecast(NET, table(), method="asymptotic"),
        lambda: wl.forecast(NET, table(), 5, lr=100, discrete=True),
        lambda: wl.train(wl.Network("relu", 2, width=8), table(), 50, lr=100),
        lambda: two_layer.risk("vanishing", "relu", 0.5),
        cramped,
    )
    return [ancestry(call) for call in calls]


def run_command(command):
    """The exit status and standard output of the installed command."""
    (entry,) = metadata.entry_points(group="console_scripts", name="widelimit")
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        try:
            status = entry.load()(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
    return status, printed.getvalue()


def read_csv(path):
    """The columns by name, as numbers where they are."""

    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    rows = list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))
    return {name: [cell(row[name]) for row in rows] for name in rows[0]}


def write_tables():
    data = table(60, 15, 3, classes=3)
    for name, X, y in ("train", data.X, data.y), ("test", data.X_test, data.y_test):
        lines = ["a;b;c;colour;kind"] + [
            f"{a:.4f};{b:.4f};{c:.4f};{('red', 'blue')[i % 2]};{'xyz'[kind]}"
            for i, ((a, b, c), kind) in enumerate(zip(X, y.argmax(axis=1), strict=True))
        ]
        Path(f"{name}.csv").write_text("\n".join(lines))
    np.savez("arrays.npz", X=table().X, y=table().y)


OUTPUTS = "--json --csv curves.out.csv"
WITH_ROWS = f"{OUTPUTS} --predictions rows.out.csv --steps 0 5 50"
COMMANDS = {
    "mixture": f"forecast --mixture 120 150 2 --activation sin --centered --steps 9 {OUTPUTS}",
    "table": f"forecast train.csv {WITH_ROWS} --plot curves.png",
    "compare": "forecast train.csv --test test.csv --activation erf elu:0.5 --depth 1 2 "
    + WITH_ROWS,
    "options": "forecast train.csv --target a --drop colour --standardize-target --bias-std 0.5 "
    f"--weight-std 1.2 --discrete --ridge 0.1 --reduction mean --seed 3 --threads 1 {WITH_ROWS}",
    "arrays": f"forecast arrays.npz --no-standardize --solver lanczos --subtract-init {WITH_ROWS}",
    "train": f"train train.csv --width 32 16 --repeats 2 --forecast {WITH_ROWS}",
    "risk": f"risk --gamma2 0.5 2 3 4 --ridge best {OUTPUTS}",
    "simulated": f"risk vanishing --gamma1 0.2 0.4 --time 2 --simulate 20 --repeats 2 {OUTPUTS}",
    "refused": "forecast train.csv --method asymptotic",
    "info": "info",
    "version": "--version",
}


def lines(commands):
    return {name: {"line": line} for name, line in commands.items()}


def _without_wording(fields):
    """Sentences may be reworded, and cautions may come and go."""
    if "verdict" in fields:
        fields["verdict"] = isinstance(fields["verdict"], str)
    fields.pop("cautions", None)
    return fields


@program(SINGLE, **lines(COMMANDS))
def command(line, write_files=write_tables):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_files()
        status, printed = run_command(line)
        written = {path.name: read_csv(path) for path in Path().glob("*.out.csv")}
    document = json.loads(printed, object_hook=_without_wording) if "--json" in line else None
    return {"status": status, "json": document} | written


REPRODUCE = "reproduce du-1c ba-1 --backend cpu --out"


def _estimator(kind, y, **options):
    data = table(12, 3, 3)
    return (
        lambda: kind(**options).fit(data.X, y),
        lambda model: [
            repr(model),
            model.ridge_,
            model.predict(data.X_test, **{"return_std": True} if y.dtype == float else {}),
        ],
    )


def raised(call):
    try:
        call()
    except wl.WidelimitError as error:
        return error
    raise AssertionError("Nothing was raised.")


def _error(call):
    return lambda: raised(call), lambda e: [type(e).__name__, isinstance(e, wl.WidelimitError)]


def _use_activation(function):
    return repr(function), function.moments(), wl.kernels(wl.Network(function, 2), table(3).X)


def _use_network(net):
    trained = wl.train(net, table(), 3, dtype="float64")
    return repr(net), wl.coefficients(net), wl.ntk(net, table(3).X), trained


def _frame_data():
    import pandas as pd

    return wl.Dataset(pd.DataFrame(table(8, p=2).X, columns=["u", "v"]), list("abab") * 2)


def _use_frame_data(data):
    import pandas as pd

    return data.classes, wl.predict(NET, data, pd.DataFrame({"v": [1.0], "u": [2.0]}))


def _use_grid(grid):
    return repr(grid), list(grid), grid.to_frame()


def _use_law(law):
    return repr(law), law.cdf(1), law.expect(np.sqrt)


# For each public object, how to make one, and a use of it that fills its caches.
OBJECTS = {
    "built-in activation": (lambda: wl.activations.elu(0.5), _use_activation),
    "function of a built-in": (lambda: wl.Activation("gelu").derivative, lambda f: f([0.5])),
    "custom activation": (lambda: wl.Activation(np.arctan), _use_activation),
    "kinked activation": (lambda: wl.Activation(np.abs, np.sign, kinks=[0]), _use_activation),
    "network": (
        lambda: wl.Network(["relu", np.tanh], width=[6, 4], bias_std=0.2, centered=True),
        _use_network,
    ),
    "data set": (lambda: table(8, 3, classes=2), lambda d: [repr(d), wl.forecast(NET, d, 2)]),
    "data set from a frame": (_frame_data, _use_frame_data),
    "mixture": (lambda: wl.GaussianMixture(120, 150, 2), lambda m: wl.forecast(SINE, m, 2)),
    "curve": (
        lambda: wl.forecast(NET, table(classes=3), 3),
        lambda c: [repr(c), c, c.to_frame(), c.plot(axes())],
    ),
    "trained curve": (
        lambda: wl.train(wl.Network("erf", 1, width=5), table(), 3, repeats=2, dtype="float64"),
        lambda c: [c, c.to_frame(), c.plot(axes())],
    ),
    "grid of mixtures": (lambda: wl.sweep([NET, SINE], MIXTURE, 2), _use_grid),
    "grid of data sets": (lambda: wl.sweep([NET, SINE], table(8, 3), 2), _use_grid),
    "mlp": (
        lambda: wl.MLP(np.tanh, width=[5], norm="layer"),
        lambda net: wl.train(net, table(), recipe=_recipe(), dtype="float64"),
    ),
    "recipe": (_recipe, repr),
    "ranking": (
        lambda: wl.tune(wl.MLP(width=[5]), table(), [_recipe(), _recipe(0.1)]),
        lambda r: [repr(r), r.to_frame()],
    ),
    "coefficients": (lambda: wl.coefficients(SINE), lambda c: [c, c.layers]),
    "spectrum": (lambda: wl.spectrum(SINE, MIXTURE), lambda s: [s, s.pdf(1.0)]),
    "kernels": (lambda: wl.kernels(NET, table(3).X), plain),
    "moments": (lambda: wl.Activation("tanh").moments(), plain),
    "scales": (lambda: wl.Network("relu", 1, width=4).standard_scales(3, 0.1), plain),
    "law": (lambda: wl.MarchenkoPastur(2), _use_law),
    "signal measure": (lambda: wl.SignalMeasure(0.5, 3), _use_law),
    "risk": (lambda: two_layer.risk("second_layer", "relu", 0.5, [2, 3]), lambda r: r.plot(axes())),
    "simulated risk": (lambda: two_layer.simulate("second_layer", "relu", 9, 3, 4), plain),
    "unfitted estimator": (lambda: estimators.NTKClassifier("erf", 2), repr),
    "regressor": _estimator(estimators.NTKRegressor, np.arange(12.0), activation=np.arctan),
    "classifier": _estimator(estimators.NTKClassifier, np.arange(12) % 3, kernel="ck", time=2),
    "input error": _error(lambda: wl.forecast(NET, table(), method="linearized")),
    "divergence": _error(lambda: wl.forecast(NET, table(), 5, lr=100, discrete=True)),
    "warning": (lambda: wl.RegimeWarning("text"), repr),
}


def add_objects(objects, needs_torch=False):
    assert not objects.keys() & OBJECTS.keys()
    OBJECTS.update(objects)
    if needs_torch:
        NEED_TORCH.update(objects)


def public_names():
    """Every function and class, which a pickle refers to by its path."""
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (wl, wl.activations, two_layer, estimators)
        for name in module.__all__
        if callable(getattr(module, name))
    }
