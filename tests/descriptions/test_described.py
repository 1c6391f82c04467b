import numpy as np
import pytest

import widelimit as wl

MEANS = np.eye(3, 4)


def test_samples_of_classes_have_their_moments_and_shares(rng):
    root = rng.normal(size=(4, 4))
    covariances = [2.0, [1, 2, 3, 0], root @ root.T]
    data = wl.GaussianClasses(60_000, 3 * MEANS, covariances, [0.5, 0.3, 0.2]).sample(10, seed=0)
    kinds = data.decode(data.y)
    assert np.bincount(kinds).tolist() == [30_000, 18_000, 12_000]
    assert (data.y == wl.Dataset(data.X, kinds).y).all()
    for kind, wanted in enumerate([2 * np.eye(4), np.diag(covariances[1]), covariances[2]]):
        assert data.X[kinds == kind].mean(axis=0) == pytest.approx(3 * MEANS[kind], abs=0.1)
        assert np.cov(data.X[kinds == kind].T) == pytest.approx(wanted, abs=0.05 * wanted.max())


def test_samples_of_a_regression_follow_their_teacher():
    data = wl.GaussianRegression(50_000, [4, 1, 0.25], [1, -2, 3], 0.5).sample(seed=0)
    fitted, (misses,), *_ = np.linalg.lstsq(data.X, data.y, rcond=None)
    assert fitted == pytest.approx([1, -2, 3], abs=0.03)
    assert [*data.X.var(axis=0), misses / data.n] == pytest.approx([4, 1, 0.25, 0.5], rel=0.03)


@pytest.mark.parametrize("p", [2, 3, 12])
def test_samples_of_the_sphere_have_their_power_in_each_degree(p):
    powers = [0.2, 0.5, 0, 0.3]
    data = wl.Sphere(200_000, p, powers, 0.1).sample(seed=0)
    assert np.square(data.X).sum(axis=1) == pytest.approx(p)
    basis = np.linalg.qr(np.vander(data.X[:, 0], 4, increasing=True))[0]
    assert np.square(data.y @ basis) / data.n == pytest.approx(powers, abs=0.02)
    assert np.square(data.y).mean() == pytest.approx(1.1, rel=0.03)


@pytest.mark.parametrize(
    ("kind", "arguments", "argument", "words"),
    [
        ("GaussianClasses", (9, MEANS, [1, -1, 1]), "covariances", "class 1 is not positive semi"),
        ("GaussianClasses", (9, MEANS, [1, 1, 1 - 2 * np.eye(4)]), "covariances", "not positive"),
        ("GaussianClasses", (9, MEANS, [1, 1, np.tri(4)]), "covariances", "not symmetric"),
        ("GaussianClasses", (9, MEANS, [1, 1, np.ones(5)]), "covariances", "4 features"),
        ("GaussianClasses", (9, MEANS, np.eye(4)), "covariances", "each of the 3"),
        ("GaussianClasses", (9, MEANS, [1, 1, np.nan]), "covariances", "(?i)nan|finite"),
        ("GaussianClasses", (9, MEANS, 1, [0.5, 0.3, 0.3]), "priors", "sum to 1"),
        ("GaussianClasses", (9, MEANS, 1, [1.5, -0.5, 0]), "priors", "above 0"),
        ("GaussianClasses", (9, MEANS, 1, [0.5, 0.5]), "priors", "each of the 3"),
        ("GaussianClasses", (9, [1, 2, 3]), "means", "two classes"),
        ("GaussianClasses", (9, np.eye(2), [[2, 1], [1, 3]]), "covariances", "could be one matrix"),
        ("GaussianClasses", (9, MEANS, None), "covariances", "real numbers"),
        ("GaussianClasses", (MEANS, 9), "n", "comes first"),
        ("GaussianClasses", (0, MEANS), "n", "whole number"),
        ("GaussianRegression", (9, np.ones(3), np.ones(4)), "covariance", "4 features"),
        ("GaussianRegression", (9, 1, np.ones((2, 2))), "teacher", "vector"),
        ("GaussianRegression", (9, 1, [1], -1), "noise_var", "at least 0"),
        ("Sphere", (9, 5, [0, -0.5]), "powers", "degree 1"),
        ("Sphere", (9, 5, []), "powers", "each degree"),
        ("Sphere", (9, 1, [1]), "p", "whole number"),
    ],
)
def test_bad_descriptions_name_the_argument(kind, arguments, argument, words):
    with pytest.raises(wl.InputError, match=words) as caught:
        getattr(wl, kind)(*arguments)
    assert caught.value.argument == argument


def test_a_description_keeps_its_own_arrays():
    means, variances = MEANS.copy(), np.ones((3, 4))
    data = wl.GaussianClasses(9, means, variances)
    means[:], variances[:] = 7, 7
    assert (data.means == MEANS).all()
    assert (data.covariances[0] == 1).all()
    assert not data.means.flags.writeable
