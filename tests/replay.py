"""Checking that the records of a forecast or a search are all that it knows."""

import json
import warnings

from widelimit._copies.experiment import Experiment
from widelimit._copies.records import Record


def _without_times(value):
    if isinstance(value, dict):
        return {key: _without_times(each) for key, each in value.items() if key != "seconds"}
    return list(map(_without_times, value)) if isinstance(value, list) else value


class _Stopped(Exception):
    pass


def _watch(call, monkeypatch, lines=(), stop=False):
    """Make the call with new runners, and only these lines of JSON to start from.

    Returns its answer with its warnings, and each batch that it asked for with its records' lines.
    """
    start, make, batches = Experiment.__init__, Experiment.make, []

    def starting(self, runner, estimator, timer, settings=None, records=()):
        start(self, runner, estimator, timer, settings, [Record(**json.loads(x)) for x in lines])

    def making(self, batch, deadline):
        known = len(self.records)
        batches.append((batch, new := []))
        if stop:
            raise _Stopped
        make(self, batch, deadline)
        new += [json.dumps(each._asdict(), allow_nan=False) for each in self.records[known:]]

    with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        patch.setattr(Experiment, "__init__", starting)
        patch.setattr(Experiment, "make", making)
        try:
            answer = _without_times(call().to_dict())
        except _Stopped:
            answer = None
    return (answer, [str(each.message) for each in warned]), batches


def assert_rebuilt_from_records(call, monkeypatch):
    """All its records give its answer with no run, and those up to a batch give that batch.

    Returns the number of batches.
    """
    answer, batches = _watch(call, monkeypatch)
    for place in {1, len(batches) // 2, len(batches) - 1} & set(range(len(batches))):
        lines = [line for _, own in batches[:place] for line in own]
        assert _watch(call, monkeypatch, lines, stop=True)[1] == [(batches[place][0], [])]
    lines = [line for _, own in batches for line in own]
    assert _watch(call, monkeypatch, lines) == (answer, [])
    return len(batches)
