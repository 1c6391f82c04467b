"""From compared traces to the corrections that copies need, or to a refusal."""

from __future__ import annotations

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch import nn

from widelimit._pytorch.narrow.axes import Shape
from widelimit._pytorch.narrow.calls import Place, Slot, refusal
from widelimit._pytorch.narrow.layers import DROPOUTS
from widelimit._pytorch.trace.comparison import Aligned, Comparison
from widelimit._pytorch.trace.flow import Flow
from widelimit._pytorch.trace.operations import (
    ARITHMETIC,
    FUNCTIONAL_DROPOUTS,
    RECURRENT,
    SOUND_LAYERS,
    Summing,
)
from widelimit._pytorch.trace.recorder import LINEAR, LIVE, Event, Operand, Trace
from widelimit._pytorch.trace.rules import (
    Case,
    Corrections,
    Growth,
    Key,
    Rule,
    Term,
    exact_growth,
    marks_of,
)
from widelimit._results.adjustment import Adjustment

ATTENTION = "scaled_dot_product_attention"
SPLITS = {"split", "split_with_sizes", "chunk", "unbind", "tensor_split"}
# Changes of a weight in place that mean something else in a copy's units.
NOT_IN_ANY_UNITS = re.compile(r"^(_foreach_)?(clamp|clip|renorm|sign|round)\w*_$")
CLIPS = re.compile(r"^(_foreach_)?(clamp|clip)\w*_$")
ADDITIONS = re.compile(r"^(_foreach_)?(add|sub|addcmul|addcdiv)_$|^i(add|sub)$")
MANY_ENTRIES = 64  # of a random constant, from which its size shows its power
ROUGHLY = 0.15  # how far that power may lie from a multiple of 1/2

DESCRIPTIONS = {
    "number": "a constant in {name} follows {growth}, and gets its real value",
    "operand": "{name} sums over a wide axis, and is scaled to the real number of terms",
    "result": "{name} runs over a wide axis, and is scaled to the real number of terms",
    "shift": "{name} runs over a wide axis, and is shifted to the real number of terms",
    "weight": "{name} measures weights, and sees them at their real size",
    "direction": "{name} divides weights by their norm, and takes the real norm",
    "tied": "{name} uses the embedding {parameter!r} as a readout, and is scaled as one",
    "clip": "{name} clips gradients by value, and its limits are put in the copy's units",
    "table": "{name} takes a table or noise along a wide axis, whose entries are repeated in pairs",
    "dropout": "{name} drops wide units, which share their masks in pairs",
    "recurrent": "{name} drops wide units between its layers, which share their masks in pairs",
    "groups": "{name} splits a wide axis into groups, which get about their real size",
}


def _terms(call: Aligned, slot: Slot, axes: Shape, exponent: float) -> tuple[Term, ...]:
    growths = ((call.axis_growth(slot, axis), axis) for axis in axes)
    return tuple(
        # The axis is kept only where it is read, so that more of a site's calls have equal rules.
        Term(growth, exponent, None if growth.real is None else axis)
        for growth, axis in growths
        if growth
    )


def _growth_of_constant(call: Aligned, operand: Operand, widths: Sequence[int]) -> Growth | None:
    if operand.is_uniform:
        return call.growth(lambda event: event.operand(operand.slot).size)
    sizes = [event.operand(operand.slot).size or 0 for event in call.events]
    if not min(sizes) or max(sizes) < 1.1 * min(sizes):
        return None
    if math.prod(operand.shape) < MANY_ENTRIES:
        return exact_growth(widths, sizes)
    powers = [
        math.log(size / sizes[0]) / math.log(width / widths[0])
        for size, width in zip(sizes[1:], widths[1:], strict=True)
    ]
    power = round(2 * powers[-1]) / 2
    return Growth(power) if power and all(abs(p - power) < ROUGHLY for p in powers) else None


def _number_rules(call: Aligned, widths: Sequence[int]) -> Iterator[Rule]:
    """Yield a rule for each number or constant that follows the width, where it meets live data.

    Arithmetic among constants is left alone: it may well make a table of the copy's own size.
    """
    event = call.event
    if event.kind not in LIVE or event.name == ATTENTION:
        return
    for slot, value in event.numbers.items():
        is_value = isinstance(value, float) or ARITHMETIC.search(event.name)
        if is_value and (growth := call.growth(functools.partial(_number, slot))):
            yield Rule("number", slot, (Term(growth),))
    if ARITHMETIC.search(event.name) or event.summing:
        for operand in event.operands:
            if operand.size and (growth := _growth_of_constant(call, operand, widths)):
                yield Rule("number", operand.slot, (Term(growth),))


def _number(slot: Slot, event: Event) -> float:
    return event.numbers[slot]


def _pairing_rules(call: Aligned) -> Iterator[Rule]:
    """Yield rules for what would part a pair's units before the first step does."""
    event = call.event
    if event.kind != "activation":
        return
    if event.name in FUNCTIONAL_DROPOUTS and not (event.owner and event.owner[1] in DROPOUTS):
        is_on = event.numbers.get(1, event.numbers.get("p")) and event.numbers.get("training", True)
        if is_on and call.is_wide(event.operands[0].slot):
            yield Rule("dropout", event.operands[0].slot)
    elif event.name in RECURRENT:
        _, layers, rate, *_ = event.numbers.values()
        if layers > 1 and rate and call.is_wide(None):
            yield Rule("recurrent")
    for operand in event.operands:
        if operand.size and not operand.is_uniform and operand.origin.kind != "buffer":
            enters = event.name in ("add", "add_", "linear") or operand.origin.kind == "noise"
            if enters and call.is_wide(operand.slot, [-1]):
                yield Rule("table", operand.slot)


def _group_rules(call: Aligned) -> Iterator[Rule]:
    """Yield rules that give a group norm its real number of groups, and then of channels."""
    event = call.event
    slot = 1 if 1 in event.numbers else "num_groups"
    if event.name != "group_norm" or all(each.numbers[slot] == 1 for each in call.events):
        return
    if terms := _terms(call, event.operands[0].slot, (1,), 1):
        if growth := call.growth(functools.partial(_number, slot)):
            yield Rule("number", slot, (Term(growth),))
        yield Rule("groups", event.operands[0].slot, terms)


class _Findings:
    """Goes through a comparison's calls once, and collects their rules."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._trace = comparison, comparison.traces[0]
        self._flow, self._calls = Flow(self._trace.events), dict(comparison.calls())
        self._attention: set[int] = set()
        self.summed: dict[str, Shape] = {}
        self.notes: list[tuple[Place, str]] = []
        # A table that is looked up is an embedding, whatever else is done with it.
        for event in self._trace.events:
            if event.name in ("embedding", "getitem", "index_select") and event.kind == LIVE[0]:
                names = (each.origin.parameter for each in event.operands)
                self.summed |= {name: () for name in names if name}

    def _role(self, event: Event, name: str, axes: set[int]) -> Shape:
        """Return the wide axes that a parameter is scaled to sum over. Its first use decides."""
        wide = self._comparison.wide_axes(name)
        if name not in self._trace.declared and name not in self.summed:
            self.summed[name] = tuple(axis for axis in wide if axis in axes)
            if self.summed[name] != wide[1:]:
                role = "the weights of a readout" if len(wide) == 1 else "a hidden layer's weights"
                self.notes.append((event.place, f"{name!r} is scaled as {role}"))
        inputs = self._trace.declared.get(name, self.summed.get(name, ()))
        return tuple(axis for axis in wide if axis in inputs)

    def _axis_term(self, event: Event, name: str, axis: int, exponent: float) -> Term:
        sizes = [each.shapes[name][axis] for each in self._comparison.traces]
        if growth := exact_growth(self._comparison.widths, sizes):
            return Term(growth, exponent)
        raise refusal(
            event.place,
            f"{name!r} is used in two ways, and its size is no power of the width",
            "Give each use a parameter of its own.",
        )

    def _layer_rules(self, event: Event, data: Slot, weight: Operand, axes: Shape) -> list[Rule]:
        """Note which axes of its parameters a product sums over, and correct a second use."""
        along: dict[str, set[int]] = {name: set() for own in weight.origin.axes for name, _ in own}
        for axis in axes if len(weight.origin.axes) == len(weight.shape) else ():
            for name, own_axis in weight.origin.axes[axis]:
                along[name].add(own_axis)
        for name, summed in along.items():
            role, wide = self._role(event, name, summed), self._comparison.wide_axes(name)
            used = tuple(axis for axis in wide if axis in summed)
            is_adapted = event.owner and issubclass(event.owner[1], nn.Linear)  # by TiedReadout
            if used == role or is_adapted:
                continue
            terms = [self._axis_term(event, name, axis, 1) for axis in used]
            terms += [self._axis_term(event, name, axis, -1) for axis in role]
            rules = [Rule("operand", data, tuple(terms))]
            is_embedding = self._trace.declared.get(name) == () and used == (1,)
            shapes = event.operand(data).shape, self._trace.shapes[name]
            if is_embedding and event.shape == (*shapes[0][:-1], shapes[1][0]):
                rules.insert(0, Rule("tied", data, parameter=name))
            return rules
        return []

    def _product_rules(self, place: int, call: Aligned, summing: Summing) -> list[Rule]:
        event = call.event
        operands = [(event.operand(slot), axes) for slot, axes in summing.axes]
        weights = [each for each in operands if each[0].origin.kind == "weight"]
        others = [each for each in operands if each[0].origin.kind != "weight"]
        if event.kind == "activation" and not others:  # a layer, applied to learnt vectors
            others, weights = weights[:1], weights[1:]
        first, axes = (others or weights)[0]
        if weights and others:
            data = first.slot
            return [rule for each in weights for rule in self._layer_rules(event, data, *each)]
        if not call.is_wide(first.slot, axes):
            return []
        if weights and place in self._flow.trained and event.name not in ("dot", "vdot"):
            raise refusal(
                event.place,
                f"{event.name} multiplies weights by weights along a wide axis",
                "Apply each matrix to the activations in turn, or leave that term out.",
            )
        if around := self._flow.around_attention(place):
            self._attention |= around
            return []
        return [Rule("operand", first.slot, _terms(call, first.slot, axes, 1))]

    def _summing_rules(self, place: int, call: Aligned, summing: Summing) -> list[Rule]:
        if summing.kind == "product":
            return self._product_rules(place, call, summing)
        slot, axes = summing.axes[0]
        terms = _terms(call, slot, axes, summing.exponent) if summing.exponent else ()
        parameter = call.event.operand(slot).origin.parameter
        if summing.kind == "direction" and parameter:
            wide = self._comparison.wide_axes(parameter)
            return [Rule("direction", slot, terms, parameter)] if wide else []
        if not terms or self._is_weighted_sum(place, call, axes):
            return []
        return [Rule("shift" if summing.kind == "logarithm" else "result", slot, terms)]

    def _is_weighted_sum(self, place: int, call: Aligned, axes: Shape) -> bool:
        """Whether this is (x * w).sum(), a readout by the vector w. If so, note that role."""
        parents = [self._trace.events[each] for each in self._flow.parents(place)]
        if call.event.name != "sum" or [each.name for each in parents] != ["mul"]:
            return False
        product = parents[0]
        weights = [each for each in product.operands if each.origin.parameter]
        if product.kind != "activation" or len(weights) != 1:
            return False
        if len(self._flow.children(self._flow.parents(place)[0])) > 1:
            return False
        shift = len(product.shape) - len(weights[0].shape)
        own = tuple(axis - shift for axis in axes if axis >= shift)
        name = str(weights[0].origin.parameter)
        return not self._layer_rules(call.event, 0, weights[0], own) and bool(self.summed.get(name))

    def _weight_rules(self, place: int, event: Event) -> Iterator[Rule]:
        """Yield rules for weights that leave their own units here, on their way into a sum."""
        if event.kind != "weight":
            return
        weights = [each for each in event.operands if each.origin.parameter]
        is_square = event.name == "mul" and len({each.origin.parameter for each in weights}) == 1
        is_dot = event.name in ("dot", "vdot")
        is_curved = event.name in ("pow", "square", "abs") or (is_square and len(weights) == 2)
        is_sum = event.summing and event.summing.kind == "reduction"
        is_cat = event.name == "cat" and len({each.shape for each in weights}) > 1
        if not (is_dot or is_sum or ((is_curved or is_cat) and self._flow.is_measured(place))):
            return
        if is_cat and place in self._flow.trained:
            raise refusal(
                event.place,
                "a penalty joins weights of several shapes into one vector",
                "Sum over the parameters one by one, as in sum(p.square().sum() for p in ...).",
                "train",
            )
        for each in () if is_cat else weights:
            if self._comparison.wide_axes(name := str(each.origin.parameter)):
                yield Rule("weight", each.slot, parameter=name)

    def _check_change_in_place(self, event: Event) -> None:
        changed = event.operands[0].origin
        name, others = changed.parameter, [each.origin.kind for each in event.operands if each.slot]
        if changed.kind == "gradient" and "weight" in others and ADDITIONS.search(event.name):
            raise refusal(
                event.place,
                f"{event.name} adds weights to their gradients",
                "Use the optimiser's weight_decay, or a penalty in the loss.",
                "train",
            )
        if not (name and changed.is_view and self._comparison.wide_axes(name)):
            return
        adds_other_units = ADDITIONS.search(event.name) and set(others) != {"weight"}
        if adds_other_units or "gradient" in others or NOT_IN_ANY_UNITS.search(event.name):
            raise refusal(
                event.place,
                f"{event.name} changes {name!r} outside optimizer.step()",
                "Move that into the step of a subclass of torch.optim.Optimizer.",
                "train",
            )

    def _check_known(self, place: int, call: Aligned) -> None:
        """Refuse training through an unknown operation that takes a wide axis away."""
        event = call.event
        if place not in self._flow.trained or not event.operands or call.in_loop:
            return
        if event.name in SPLITS or event.name in LINEAR or SOUND_LAYERS.search(event.name):
            return
        first = event.operands[0]
        is_a_part = event.name == "getitem" and first.origin.kind == "weight"
        if not is_a_part and call.is_wide(first.slot) and not call.is_wide(None):
            raise refusal(
                event.place,
                f"{event.name} takes a result of a fixed size from a wide axis",
                "Use a linear layer, a mean, a sum or a norm there.",
            )

    def _rules_at(self, place: int, call: Aligned) -> list[Rule]:
        event = call.event
        if event.operands and (event.name.endswith("_") or event.name in ("iadd", "isub")):
            self._check_change_in_place(event)
        if event.kind == "gradient" and CLIPS.search(event.name) and event.shape:
            return [Rule("clip")]
        rules = [*_number_rules(call, self._comparison.widths), *_pairing_rules(call)]
        rules += [*_group_rules(call), *self._weight_rules(place, event)]
        # A copy's gradients have the real norm already.
        if event.summing and event.kind in ("activation", "weight"):
            rules += self._summing_rules(place, call, event.summing)
        elif event.name == ATTENTION and "scale" in event.numbers:
            if not call.growth(functools.partial(_number, "scale"), needed=False):
                rules += self._unscaled_attention(call, event.operands[0].slot, (-1,))
        elif event.kind in ("activation", "weight"):
            self._check_known(place, call)
        return rules

    @staticmethod
    def _unscaled_attention(call: Aligned, slot: Slot, axes: Shape) -> list[Rule]:
        terms = _terms(call, slot, axes, 0.5)
        return [Rule("operand", slot, terms)] if terms else []

    def rules(self) -> list[tuple[Aligned, list[Rule]]]:
        """Return every call with its rules.

        Attention over wide heads keeps the scaling that it has, since its scores start as sums of
        random terms. If it has none, it gets the root of their number.
        """
        found = {place: self._rules_at(place, call) for place, call in self._calls.items()}
        scalings = {
            place
            for place in self._attention & found.keys()
            if any(rule.action in ("number", "result") for rule in found[place])
        }
        for place in self._attention & found.keys():
            found[place] = [
                each for each in found[place] if each.action not in ("number", "result")
            ]
            summing = self._calls[place].event.summing
            is_product = summing and summing.kind == "product"
            if summing and is_product and not scalings & self._flow.around_attention(place):
                found[place] += self._unscaled_attention(self._calls[place], *summing.axes[0])
        return [(self._calls[place], rules) for place, rules in found.items()]


def _case(call: Aligned, rules: Sequence[Rule], widths: Sequence[int]) -> Case:
    def marks(event: Event) -> list[float]:
        return marks_of([each.shape for each in event.operands], event.numbers.values())

    near, far, span = marks(call.event), marks(call.events[-1]), math.log(widths[-1] / widths[0])
    slopes = [(b - a) / span for a, b in zip(near, far, strict=False)]
    lines = (
        (a - slope * math.log(widths[0]), slope) for a, slope in zip(near, slopes, strict=False)
    )
    return Case(tuple(rules), tuple(lines))


def _setting(trace: Trace, key: tuple[str, str]) -> float | None:
    return trace.settings[key][0] if key in trace.settings else None


def _settings(comparison: Comparison) -> Iterator[tuple[str, str, Growth, Place]]:
    for key, (_, place) in comparison.traces[0].settings.items():
        if all(key in each.settings for each in comparison.traces):
            growth = comparison.growth(
                [each.settings[key][0] for each in comparison.traces],
                lambda key=key: [_setting(each, key) for each in comparison.repeats],  # type: ignore[misc]
                lambda: None,
                place,
                f"the optimiser's {key[1]}, after any scheduler's step,",
            )
            if growth:
                yield *key, growth, place


def corrections_from(comparison: Comparison) -> Corrections:
    findings = _Findings(comparison)
    by_key: dict[Key, list[tuple[Aligned, list[Rule]]]] = defaultdict(list)
    owners, notes = set(), findings.notes
    for call, rules in findings.rules():
        event = call.event
        by_key[event.key].append((call, rules))
        for rule in [each for each in rules if each.action in ("tied", "groups")] or rules:
            owners.add(event.owner[0] if event.owner else None)
            growth = rule.terms[0].growth if rule.terms else None
            words = {"name": event.name, "growth": growth, "parameter": rule.parameter}
            notes.append((event.place, DESCRIPTIONS[rule.action].format(**words)))
    cases = {}
    for key, calls in by_key.items():
        if len({tuple(rules) for _, rules in calls}) > 1:
            cases[key] = tuple(_case(call, rules, comparison.widths) for call, rules in calls)
        elif rules := calls[0][1]:
            cases[key] = (Case(tuple(rules)),)
    settings: dict[str, dict[str, Growth]] = {}
    for parameter, name, growth, place in _settings(comparison):
        settings.setdefault(parameter, {})[name] = growth
        notes.append((place, f"the optimiser's {name} follows {growth}, and gets its real value"))
    adjustments = tuple(sorted({Adjustment(*place, text) for place, text in notes}))
    return Corrections(cases, frozenset(owners), findings.summed, settings, adjustments)
