"""The commands under a recipe, `widelimit tune`, and the options for folds and scales."""

from programs import OUTPUTS, SINGLE, WITH_ROWS, WITHIN_BARS, command, lines, program, run_command
from programs_estimates import ranked
from programs_tables import write_files

SHORT = "--epochs 3 --batch-size 16"
ADAM = (
    "--optimizer adamw --betas 0.8 0.95 --eps 1e-6 --weight-decay 0.1 --schedule cosine --warmup 2"
)
SGD = "--optimizer sgd --momentum 0.5 --nesterov --loss mse --no-bias --init lecun"
NORMED = "--norm layer --dropout 0.1"
SPLIT = "train.csv --test test.csv"
TRAIN = f"train train.csv --width 12 8 --dtype float64 {OUTPUTS} --predictions rows.out.csv"

EXACT_COMMANDS = {
    "folds": f"forecast train.csv --folds 3 --common-scale --bias-std 0.5 {WITH_ROWS}",
    "readout": "forecast train.csv --kernel ck --depth 2 --weight-std 1.4,1.2,1 "
    f"--bias-std 0.3,0.1,0 {WITH_ROWS}",
    "trained_folds": f"{TRAIN} --folds 2 --common-scale --steps 0 5",
    "defaults": f"{TRAIN} --epochs 2",
    "adam": f"{TRAIN} {SHORT} {ADAM} {NORMED} --lr 0.01 --repeats 2 --plot curves.png",
    "sgd": f"{TRAIN} --epochs 3 --batch-size full {SGD} --lr 0.1 --folds 2",
    "no_recipe": "train train.csv --momentum 0.9",
}


@program(SINGLE, **lines(EXACT_COMMANDS))
def command_with_options(line):
    return command(line)


def _with_column_lengths(found):
    """A file repeats the estimates that the JSON holds, so only its layout is kept."""
    columns = found.pop("curves.out.csv")
    return found | {"columns": {name: len(values) for name, values in columns.items()}}


FORECAST = f"{SHORT} --depth 1 {OUTPUTS}"
FORECASTS = {
    "adam": f"forecast {SPLIT} --width 512 {FORECAST} {ADAM} {NORMED} --plot curves.png",
    "sgd": f"forecast {SPLIT} --width 512 {FORECAST} {SGD} --lr 0.002 --rtol 0.05",
    "folds": f"forecast train.csv --folds 2 --width 32 {FORECAST} --lr 0.01",
    "beside_training": f"train {SPLIT} --forecast --width 32 {FORECAST} --lr 0.01",
}


@program(WITHIN_BARS, **lines(FORECASTS))
def forecast_command(line):
    found = _with_column_lengths(command(line))
    if line.startswith("train"):
        _, found["json"] = found["json"]  # the first is a single real run, with no error bar
    return found


TUNE = f"tune {SHORT} {OUTPUTS}"
SMALL = "--width 32 --depth 1 --lr 0.01"
SEARCHES = {
    "rates": f"{TUNE} --mixture 64 10 4 --width 32 --depth 1 --optimizer sgd --loss mse "
    "--lr 1e-4:0.03:2 100 --plot rates.png --rtol 0.05 --seed 1 --backend cpu --threads 1 "
    "--memory 1GB",
    "adam": f"{TUNE} {SPLIT} --width 32,16 --activation tanh --lr 1e-5 0.02 {ADAM} {NORMED}",
    "sgd": f"{TUNE} fit.parquet --test-fraction 0.4 --target y --task regression --drop site "
    f"--common-scale --standardize-target {SMALL} {SGD}",
    "awkward": f"{TUNE} fit.txt --test check.txt --separator | --decimal , --header no "
    f"--encoding cp850 --na-values -999 --missing mean --standardize-target {SMALL}",
    "workbook": f"{TUNE} book.xlsx --sheet fit --test-sheet check --categorical site "
    f"--standardize-target {SMALL}",
    "arrays": f"{TUNE} fit_rows.npy --labels fit_labels.npy --test check_rows.npy "
    f"--test-labels check_labels.npy --no-standardize --width 32 --depth 1 --lr 0.003",
}


@program(WITHIN_BARS, **lines(SEARCHES))
def tune_command(line):
    found = _with_column_lengths(command(line, write_files))
    candidates = found.pop("json")
    # The text of the code is left out: in 93c67be it does not stop at the best epoch.
    return found | ranked(candidates) | {"has code": isinstance(candidates[0]["code"], str)}


@program()
def tune_help():
    return [run_command(f"tune {flag}")[0] for flag in ("-h", "--help")]
