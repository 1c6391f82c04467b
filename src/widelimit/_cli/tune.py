"""Choose a learning rate, a width, a depth and an optimiser for an ordinary MLP."""

from __future__ import annotations

import argparse
import itertools
import json
import math
from typing import Any

import numpy as np

from widelimit import _checks, _output
from widelimit._api.tune import tune
from widelimit._assessment import verdict
from widelimit._assessment.samples import Samples
from widelimit._cli import options, recipes, report, samples
from widelimit._cli.spelling import spelt
from widelimit._descriptions.dataset import encoding_of
from widelimit._descriptions.mlp import MLP
from widelimit._descriptions.optimisers import OPTIMISER_KINDS
from widelimit._descriptions.recipe import Recipe
from widelimit._errors import InputError
from widelimit._plots import style
from widelimit._pytorch import to_torch
from widelimit._results import ranking
from widelimit._results.grids import varying_in
from widelimit._results.ranking import Candidate, Ranking
from widelimit._training.task import checked_task

RATES = {name: "{:g}:{:g}".format(*kind.usual_rates) for name, kind in OPTIMISER_KINDS.items()}
WIDTHS, DEPTHS = ["256", "1024"], ["1", "2", "3"]
SMALL_TABLE = 200_000  # rows × (features + 64), up to which widths and depths are searched too
SHOWN = 12


def add_options(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser, folds=False)
    title = (
        "networks (every list is an axis; for a small table, several widths and depths are tried)"
    )
    add = options.add_shape(parser, title, "512 2048 is two networks, and 512,256 one unequal one")
    add(
        "--lr",
        **options.SEVERAL,
        help="rates, or LOW:HIGH[:COUNT], by default in steps of about 3 (default: "
        f"{RATES['adam']}, or {RATES['sgd']} for sgd)",
    )
    add("--rtol", type=float, help="the standard error wanted of the finalists")
    add("--seconds", type=float, help="a limit on the time of the whole search")
    recipes.add_options(parser, "recipes", axes=True)
    options.add_output(parser)
    options.add_running(parser)


def _round_rate(rate: float) -> float:
    """Round to 1 or 3 times a power of ten if that is near, and otherwise to three digits."""
    plain = float(f"{10 ** (round(2 * math.log10(rate)) / 2):.1g}")
    return plain if abs(plain / rate - 1) < 0.12 else float(f"{rate:.3g}")


def _rates(words: list[str]) -> list[float]:
    rates = []
    for word in options.words(words):
        fields = options.numbers(word.removesuffix(":log").split(":"), "--lr")
        low, high = (
            _checks.number(end, "lr", positive=True) for end in (fields[0], fields[:2][-1])
        )
        if len(fields) > 3:
            raise InputError(f"--lr {word} is not a range. Write LOW:HIGH or LOW:HIGH:COUNT.")
        usual = max(round(2 * abs(math.log10(high / low))), low != high) + 1
        count = _checks.integer(fields[2], "The count of --lr", 1, 1000) if fields[2:] else usual
        spaced = map(_round_rate, np.geomspace(low, high, count)[1:-1])
        rates += [low, *spaced, high][:count]
    return list(dict.fromkeys(rates))


def _combinations(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _networks(args: argparse.Namespace, small: bool) -> list[MLP]:
    usual_widths = WIDTHS if small else WIDTHS[1:]
    widths = [options.numbers([w], "--width") for w in args.width or usual_widths]
    depths = options.numbers(args.depth or (DEPTHS if small else ["2"]), "--depth")
    shapes = [
        options.Shape(options.activation(name), depth, width if len(width) > 1 else width[0])
        for name in options.words(args.activation or ["relu"])
        for width in widths
        for depth in (depths if len(width) == 1 else [len(width)])
    ]
    if args.depth and (unused := set(depths) - {shape.depth for shape in shapes}):
        raise InputError(f"--depth {min(unused)} fits no --width. Add a single width, or drop it.")
    others = _combinations(recipes.given(args, recipes.OF_NETWORK))
    return list(
        dict.fromkeys(recipes.mlp(s, each, args.no_bias) for s in shapes for each in others)
    )


def _recipes(args: argparse.Namespace) -> list[Recipe]:
    shared = recipes.given(args, ["nesterov", "betas", "loss"])
    names = args.optimizer or [recipes.DEFAULTS["optimizer"]]
    # An option that one of the optimisers takes is no mistake for the others, which skip it.
    taken = {setting for name in names for setting in OPTIMISER_KINDS[name].settings}
    found = []
    for settings in _combinations(recipes.given(args, recipes.OF_RECIPE)):
        name = settings.get("optimizer", names[0])
        skipped = taken & OPTIMISER_KINDS[name].foreign_settings.keys()
        own = {key: value for key, value in (settings | shared).items() if key not in skipped}
        found += [recipes.recipe(own | {"lr": lr}) for lr in _rates(args.lr or [RATES[name]])]
    return list(dict.fromkeys(found))


def _code(candidate: Candidate, loaded: Samples) -> str:
    data, encoding = loaded.data, encoding_of(loaded.data) if loaded.from_file else None
    task = checked_task(candidate.net, data, candidate.recipe)
    imports = ["import math", ""] if candidate.recipe.schedule == "cosine" else []
    targets = task.loss.targets_in_words(task.outputs, task.has_classes)
    if encoding and np.any((encoding.target_shift != 0) | (encoding.target_scale != 1)):
        mean, scale = (
            np.array2string(np.squeeze(each), separator=", ", max_line_width=10**6)
            for each in (encoding.target_shift, encoding.target_scale)
        )
        targets += f", less {mean} and then divided by {scale}"
    return "\n".join(
        [
            *imports,
            "import torch",
            "from torch import nn",
            "",
            to_torch.model_code(task.layers, data.p, task.outputs),
            to_torch.training_code(candidate.recipe, task.loss, data.n),
            "",
            "",
            "# X holds the features, encoded and scaled as they were here.",
            f"# y holds {targets}.",
        ]
    )


def _table(found: Ranking, test_rows: int) -> list[dict[str, Any]]:
    tables = ranking.settings_of_all(found.candidates)
    names, rows = varying_in(tables) or ["lr"], []
    for each, own in zip(found[:SHOWN], tables, strict=False):
        row = {name.replace("_", " "): own.get(name, "") for name in names}
        scores = report.answers(each.curve, test_rows) if each.curve else {"test loss": "diverged"}
        if each.dropped:  # its error bars come from very few runs
            scores = {name: text.partition(" ±")[0] for name, text in scores.items()}
        rows.append(
            row
            | {k: v for k, v in scores.items() if k != "lr"}
            | {"": ("rough" if each.dropped else "")}
        )
    return rows


def _print(found: Ranking, test_rows: int) -> None:
    best, lost = found.best, sum(each.diverged for each in found)
    print()
    report.print_table(_table(found, test_rows))
    print()
    scores = report.answers(best.curve, test_rows) if best.curve else {}
    report.print_summary(
        [
            (
                "search",
                f"{len(found)} tried, of which {lost} diverged. Those marked rough were "
                "dropped early. Test figures are a little optimistic, since the test set "
                "chose them",
            ),
            ("best", f"{best.net} under {best.recipe}, stopped at epoch {scores['best epoch']}"),
        ]
    )


def run(args: argparse.Namespace) -> None:
    report.check_outputs(args)
    ways, loaded = _recipes(args), samples.load(args)
    data = loaded.data
    nets = _networks(args, data.n * (data.p + 64) <= SMALL_TABLE)
    try:
        found = tune(nets, data, ways, rtol=args.rtol, seed=args.seed, seconds=args.seconds)
    except KeyboardInterrupt as interrupt:
        so_far = getattr(interrupt, "ranking", None)
        if so_far and not so_far[0].diverged:
            _report(args, loaded, so_far)
        raise
    _report(args, loaded, found)


def _report(args: argparse.Namespace, loaded: Samples, found: Ranking) -> None:
    code = _code(found.best, loaded)
    if args.csv:
        _output.write_csv(args.csv, map(ranking.summary, found))
    if args.plot:
        figure, (ax,) = style.panels(1, report.source_name(args, loaded))
        found.plot(ax)
        _output.write_figure(args.plot, figure)
    report.print_summary(loaded.summary, to_stderr=args.json)
    best = [found.best.curve] if found.best.curve else []
    others = verdict.baseline_scores(loaded, best[0])
    lines = [("cost", str(found.cost)), *(("note", spelt(note, {})) for note in found.notes)]
    lines += verdict.comparison(loaded, best, others) + report.margins_explained(loaded, best)
    if not args.json:
        _print(found, loaded.test_rows)
    lines += report.cautions(loaded, can_predict=False)
    report.print_summary(lines, to_stderr=args.json)
    if args.json:
        more = report.judgement_fields(loaded, others, lines)
        documents = [each.to_dict() | {"code": _code(each, loaded)} | more for each in found]
        print(json.dumps(documents, allow_nan=False))
    else:
        print(f"\n# The best, in PyTorch\n{code}")
