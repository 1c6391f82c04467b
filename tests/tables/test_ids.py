"""A column that identifies rows is no feature, and one that repeats groups them."""

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit._assessment.cautions import cautions
from widelimit._tables.choices import checked_choices
from widelimit._tables.files.reading import read_tables
from widelimit._tables.samples import encode_frames, encode_tables


def visits(rng, patients=40, each=5):
    """Return rows that resemble their patient's other rows, and each one's patient."""
    who = np.repeat(np.arange(patients), each)
    X = rng.normal(size=(patients, 4))[who] + 0.1 * rng.normal(size=(len(who), 4))
    return pd.DataFrame(X, columns=[*"abc", "y"]), who


def fields(frame, test=None, **options):
    return encode_frames(frame, test, checked_choices(target="y", **options))


def same_partition(codes, expected):
    return np.array_equal(pd.factorize(codes)[0], pd.factorize(np.asarray(expected))[0])


# Each gives a column's name and values, from a generator and the number of rows.
ROW_IDS = {
    "row numbers": lambda rng, n: ("n", np.arange(n) + 1),
    "shuffled": lambda rng, n: ("n", rng.permutation(n) + 1000),
    "some removed": lambda rng, n: ("n", np.sort(rng.choice(n * 5 // 4, n, replace=False))),
    "by name": lambda rng, n: ("PassengerId", rng.choice(10**6, n, replace=False)),
    "order numbers": lambda rng, n: ("Order No.", rng.choice(10**6, n, replace=False)),
    "joined indices": lambda rng, n: ("Unnamed: 0", np.arange(n) % (n // 2)),
    "phone numbers": lambda rng, n: ("contact", rng.integers(2 * 10**9, 9 * 10**9, n)),
    "too long for floats": lambda rng, n: ("tweet_id", 2**60 + 3 * np.arange(n)),
    "hashes": lambda rng, n: ("key", [rng.bytes(8).hex() + "f" for _ in range(n)]),
}
FEATURES = {
    "a sorted income": lambda rng, n: ("income", np.sort(rng.choice(70_000, n, False)) + 20_000),
    "prices": lambda rng, n: ("price", rng.integers(10**5, 10**6, n)),
    "ages": lambda rng, n: ("age", rng.integers(18, 80, n)),
    "sorted years": lambda rng, n: ("experience", np.sort(rng.integers(0, 20, n))),
    "four shops": lambda rng, n: ("shop_id", rng.integers(4, size=n)),
    "an index of heat": lambda rng, n: ("heat_index", rng.integers(60, 300, n)),
    "a name that ends in id": lambda rng, n: ("paid", rng.integers(1000, size=n)),
    "inner diameters": lambda rng, n: ("ID", rng.uniform(size=n)),
}


@pytest.mark.parametrize("kind", ROW_IDS | FEATURES)
@pytest.mark.parametrize("rows", [40, 1000])
def test_ids_are_left_out_and_amounts_are_not(kind, rows, rng):
    name, values = (ROW_IDS | FEATURES)[kind](rng, rows)
    frame = pd.DataFrame({name: values, "a": rng.normal(size=rows), "y": rng.normal(size=rows)})
    if kind in FEATURES:
        frame["y"] += values / values.std() * 30
    found = fields(frame)
    assert found["X"].shape[1] == 1 + (kind in FEATURES)
    assert "_groups" not in found
    assert fields(frame, keep=name)["X"].shape[1] > 1


GROUP_IDS = {
    "patient_id": lambda who: who * 37 + 5000,
    "SubjectID": pd.Categorical,
    "user": lambda who: [f"user-{chr(945 + i % 15)}{'ab c'[i // 15]}" for i in who],
    "customer number": lambda who: 2**60 + who,
    "eid": lambda who: np.random.default_rng(0).integers(10**5, 10**6, 99)[who],
    "nr": lambda who: who + 1,
    "code": lambda who: [f"P{i:03}" for i in who],
}


@pytest.mark.parametrize("name", GROUP_IDS)
def test_an_id_that_repeats_groups_the_rows(name, rng):
    frame, who = visits(rng)
    order = rng.permutation(len(who))
    frame = frame.assign(**{name: GROUP_IDS[name](who)}).iloc[order]
    for found in fields(frame), fields(frame, drop=name), fields(frame, group=name):
        assert np.array_equal(found["X"], frame[list("abc")])
        assert same_partition(found["_groups"], who[order])
        assert f"{name!r} group the rows" in str(found["_encoding"].notes)
    assert "_groups" not in fields(frame, group=[])
    for option in "keep", "categorical":
        found = fields(frame, **{option: name})
        assert found["X"].shape[1] > 3
        assert same_partition(found["_groups"], who[order])
        assert "_groups" not in fields(frame, group=[], **{option: name})


@pytest.mark.parametrize("trait", ["short", "round", "telling"])
def test_an_amount_that_a_patients_rows_share_groups_them_and_stays_a_feature(trait, rng):
    frame, who = visits(rng, 60)
    amounts = {
        "short": rng.choice(9000, 60, replace=False),
        "round": 1000 * rng.choice(9000, 60, replace=False),
        "telling": (5e5 + 1e5 * frame["y"][::5]).to_numpy().round(),
    }[trait]
    frame["income"] = amounts[who]
    found = fields(frame)
    assert np.array_equal(found["X"][:, 3], frame["income"])
    assert same_partition(found["_groups"], who)
    assert fields(frame.assign(patient=who))["_encoding"].layout.groups == ("patient",)


@pytest.mark.parametrize("seed", range(8))
def test_whole_amounts_that_repeat_by_chance_are_plain_features(seed):
    rng, rows = np.random.default_rng(seed), 100 * 2**seed
    y = rng.normal(size=rows)
    amounts = {
        "price": np.exp(12.5 + 0.4 * y).round(-3),
        "age": rng.integers(18, 90, rows),
        "area": (1500 + 400 * y + rng.normal(0, 100, rows)).round(),
        "list price": rng.choice(rng.integers(10**5, 10**6, rows // 4), rows),
    }
    found = fields(pd.DataFrame(amounts).assign(y=y).sort_values("price"))
    assert (found["X"].shape[1], "_groups" in found) == (4, False)


def test_copied_rows_make_no_id_of_a_price(rng):
    frame = visits(rng, 60, 1)[0].assign(price=rng.integers(10**5, 10**6, 60))
    found = fields(pd.concat([frame] * 3))
    assert (found["X"].shape[1], "_groups" in found) == (4, False)


@pytest.mark.parametrize("loners", [0, 10])
def test_ids_that_chain_the_rows_are_refused_with_options_that_work(loners, rng):
    ids = np.r_[rng.integers(30, size=(300 - loners, 2)), 99 + np.arange(2 * loners).reshape(-1, 2)]
    frame = visits(rng, 300, 1)[0].assign(user_id=ids[:, 0], item_id=ids[:, 1])
    with pytest.raises(wl.InputError, match=r"group='user_id' or group='item_id'.*group=\[\]"):
        wl.Dataset.from_frame(frame, "y").split()
    for group in "user_id", "item_id", []:
        assert 45 < len(wl.Dataset.from_frame(frame, "y", group=group).split().X_test) < 75


@pytest.mark.parametrize(
    ("name", "ids", "shared"),
    [
        ("patient_id", range(20), 20),
        ("patient_id", range(55, 75), 5),
        ("id", range(55, 75), 5),
        ("id", range(60, 80), 0),
        ("id", range(20), 0),  # each table numbers its own rows
    ],
)
def test_ids_that_only_the_test_rows_repeat_get_a_caution(name, ids, shared, rng):
    train, test = (visits(rng, len(own), 1)[0].assign(**{name: own}) for own in (range(60), ids))
    found = cautions([wl.Dataset.from_frame(train, "y", test=test)])
    start = f"{shared} test rows are of groups that training has too, by column(s) {name!r}"
    assert [each.startswith(start) for each in found] == [True] * bool(shared)


def test_names_group_the_rows_if_those_are_alike(rng):
    frame, who = visits(rng, 80)
    names = np.array([f"Dr {chr(97 + i % 26)} {chr(97 + i // 26)}" for i in range(80)])
    assert same_partition(fields(frame.assign(seen=names[who]))["_groups"], who)
    assert "_groups" not in fields(frame.assign(seen=rng.permutation(names[who])))


def test_a_frames_index_groups_its_rows(rng, tmp_path):
    frame, who = visits(rng)
    frame = frame.assign(patient_id=who).set_index("patient_id")
    assert same_partition(fields(frame)["_groups"], who)
    for write in frame.to_parquet, frame.to_csv, frame.rename_axis(None).to_csv:
        write(tmp_path / "visits")
        choices = checked_choices()
        found = encode_tables(read_tables(str(tmp_path / "visits"), choices), choices)[0]
        assert found["X"].shape[1] == 3
        assert same_partition(found["_groups"], who)


def test_groups_are_joined_across_columns_and_tables():
    columns = {"a": np.arange(8) / 3, "y": [0.5, 1, np.nan, 2, 3, 4, 5, 6]}
    frame = pd.DataFrame(columns).assign(
        home=[1, 1, 2, 2, 3, np.nan, np.nan, 4], school=["p", "q", "r", "s", "Q", None, None, "t"]
    )
    test = frame[:3].assign(y=0.5, home=["4", "x9", "x9"], school=None)
    found = fields(frame, test, group=["home", "school"], missing="drop")
    codes = np.r_[found["_groups"], found["_test_groups"]]
    assert same_partition(codes, [0, 0, 1, 0, 2, 3, 4, 4, 5, 5])
    assert found["X"].shape[1] == 1


def test_a_first_column_of_long_numbers_is_an_id_where_there_is_no_header(rng, tmp_path):
    frame, _ = visits(rng)
    frame.set_axis(rng.integers(10**5, 10**7, len(frame))).to_csv(tmp_path / "t", header=False)
    assert wl.Dataset.from_file(tmp_path / "t").p == 3


def test_a_count_that_is_the_only_column_is_a_feature():
    frame = pd.DataFrame({"t": np.arange(30), "y": np.sin(np.arange(30))})
    assert wl.Dataset.from_frame(frame).X.ravel().tolist() == list(range(30))
    with pytest.raises(wl.InputError, match="ids: 'id'"):
        wl.Dataset.from_frame(frame.rename(columns={"t": "id"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "ward"}, "group='ward' is not a column"),
        ({"group": "y"}, "needs a target.*group"),
        ({"keep": "a", "drop": "a"}, "contradicts"),
    ],
)
def test_options_that_cannot_hold_are_refused(options, message, rng):
    with pytest.raises(wl.InputError, match=message):
        fields(visits(rng)[0], **options)
