"""Choose a learning rate, a width, a depth and an optimiser for an ordinary MLP."""

from __future__ import annotations

import argparse
import itertools
import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit import _checks, _output
from widelimit._api.tune import tune
from widelimit._cli import options, recipes, report, samples, winner_code
from widelimit._cli.prepared import Samples
from widelimit._cli.spelling import spelt
from widelimit._descriptions.mlp import MLP
from widelimit._descriptions.optimisers import OPTIMISER_KINDS
from widelimit._descriptions.recipe import Recipe
from widelimit._errors import InputError
from widelimit._plots import style
from widelimit._results import ranking
from widelimit._results.choosing import best_choice
from widelimit._results.curve import Curve
from widelimit._results.grids import varying_in
from widelimit._results.margins import Score, own_margin
from widelimit._results.ranking import Candidate, Ranking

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
    add("--store", metavar="FILE", help="keep each run here, so that the search can be resumed")
    recipes.add_options(parser, "recipes", axes=True)
    options.add_summary(parser)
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


def _table(found: Ranking) -> list[dict[str, Any]]:
    """Return a row for each of the leaders. Its ± is the forecast's own, as in the CSV."""
    tables = ranking.settings_of_all(found.candidates)
    names, rows = varying_in(tables) or ["lr"], []
    for each, own in zip(found[:SHOWN], tables, strict=False):
        row = {name.replace("_", " "): own.get(name, "") for name in names}
        if each.curve is None:
            rows.append(row | {"test loss": "diverged" if each.diverged else "failed"})
            continue
        best = each.curve.best_epoch or 0
        scores = {"test loss": Score(each.test_loss, each.error_bar, False)}
        if each.test_error is not None:
            bar = own_margin(each.curve, "test_error", best)
            scores["test error"] = Score(each.test_error, bar, True)
        row["best epoch"] = best
        for name, score in scores.items():  # a dropped candidate's bars come from very few runs
            row[name] = str(score).partition(" ±")[0] if each.dropped else str(score)
        rows.append(row | {"": "rough" if each.dropped else ""})
    return rows


def _print(found: Ranking, curves: list[Curve], test_rows: float) -> None:
    print()
    report.print_table(_table(found))
    print()
    search = (
        f"{len(found)} tried, of which {sum(each.diverged for each in found)} diverged. Those "
        f"marked rough were dropped early. For the best, {report.BY_HALVES} candidate and epoch. "
        "In the table, ± is the forecast's own error, which --csv calls error_bar. All were tested "
        "on the same rows, so that is what tells them apart"
    )
    choice = best_choice(curves)
    names = [name for name in ("test_loss", "test_error") if getattr(curves[0], name) is not None]
    scores = (f"{name.replace('_', ' ')} {choice.score(name, test_rows)}" for name in names)
    best = f"{found.best.net} under {found.best.recipe}, stopped at epoch {curves[0].best_epoch}: "
    report.print_summary([("search", search), ("best", best + ", ".join(scores))])


def run(args: argparse.Namespace) -> None:
    report.check_outputs(args)
    ways, loaded = _recipes(args), samples.load(args)
    data = loaded.data
    nets = _networks(args, data.n * (data.p + 64) <= SMALL_TABLE)
    try:
        found = tune(
            nets, data, ways, rtol=args.rtol, seed=args.seed, seconds=args.seconds, store=args.store
        )
    except KeyboardInterrupt as interrupt:
        so_far = getattr(interrupt, "ranking", None)
        if so_far and so_far[0].curve is not None:
            _report(args, loaded, so_far)
        raise
    _report(args, loaded, found)


def _report(args: argparse.Namespace, loaded: Samples, found: Ranking) -> None:
    def script(candidate: Candidate) -> str:
        return winner_code.script(candidate, args, loaded)

    shown = [replace(each, curve=each.curve and loaded.shown(each.curve)) for each in found]
    found = replace(found, candidates=ranking.scored(shown))
    code = script(found.best)
    if args.csv:
        _output.write_csv(args.csv, map(ranking.summary, found))
    if args.plot:
        figure, (ax,) = style.panels(1, report.source_name(args, loaded))
        found.plot(ax)
        _output.write_figure(args.plot, figure)
    report.print_summary(loaded.summary, to_stderr=args.json)
    curves = [each.curve for each in found if each.curve is not None]
    assessment = report.assessed(args, loaded, curves, by_loss=True)
    lines = [("cost", str(found.cost)), *(("note", spelt(note, {})) for note in found.notes)]
    lines += [
        (heading, f"Below the table, {text}" if heading == "margins" else text)
        for heading, text in report.judgement(assessment, loaded, can_predict=False)
    ]
    if not args.json:
        _print(found, curves, loaded.independent_rows)
    report.print_summary(lines, to_stderr=args.json)
    if args.json:
        more = report.judgement_fields(assessment, lines)
        documents = [each.to_dict() | {"code": script(each)} | more for each in found]
        print(json.dumps(documents, allow_nan=False))
    else:
        print(f"\n# The best, in PyTorch\n{code}")
