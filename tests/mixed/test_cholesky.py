import numpy as np
import pytest
from scipy.sparse import csr_array

from truetalent.errors import ModelError
from truetalent.numerics import ordering
from truetalent.numerics.border import BorderProducts
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.filter_plan import FilterPlan
from truetalent.numerics.ordering import VariableSet, analyse_pattern, number_pairs
from truetalent.numerics.threads import parallel_map

RNG = np.random.default_rng(0)


def some(levels, rows, start=0):
    return start + RNG.integers(levels, size=rows)


def series(entities, times):
    """A family in time, and the pairs of its chains."""
    later = np.flatnonzero(np.arange(entities * times) % times)
    return VariableSet([0], entities * times, np.tile(np.arange(times, dtype=float), entities)), [later, later - 1]


def careers():
    """Players who come and go, each row against one defence at one ground, and all three of them series."""
    rng, families, levels, lines = np.random.default_rng(1), [], [], []
    player = rng.integers(30, size=260)
    day = 2 * player + rng.integers(1 + player % 7 * 6)
    for entity in player, rng.integers(5, size=260), rng.integers(2, size=260):
        first, (cells, level) = sum(one.levels for one in families), np.unique(entity * 100 + day, return_inverse=True)
        later = first + 1 + np.flatnonzero(np.diff(cells // 100) == 0)
        families.append(VariableSet([first], len(cells), cells % 100.0))
        levels.append(first + level)
        lines.append([later, later - 1])
    return families, [*lines, levels]


def shapes():
    """name: (families, for each line the variables of each row, the kind of the last stage)"""
    g, big, fine, day, cell = some(40, 300), some(700, 1500), some(900, 2000), some(60, 700), np.arange(900)
    form, chains = series(15, 60)
    return {
        "one factor": ([VariableSet([0], 40)], [[g]], "SchurKernel"),
        "blocks": ([VariableSet([0, 40, 80], 40)], [[g, g + 40], [g + 40, g + 80]], "SchurKernel"),
        "crossed": ([VariableSet([0], 40), VariableSet([40], 20)], [[g, some(20, 300, 40)]], "SchurKernel"),
        "blocks, crossed": (
            [VariableSet([0, 40], 40), VariableSet([80], 5)],
            [[g, g + 40, some(5, 300, 80)]],
            "SchurKernel",
        ),
        "sparse border": (
            [VariableSet([0, 700], 700), VariableSet([1400], 200)],
            [[big, big + 700, some(200, 1500, 1400)]],
            "SchurKernel",
        ),
        "nested": (
            [VariableSet([0], 900), VariableSet([900], 450), VariableSet([1350], 30)],
            [[fine, 900 + fine // 2, 1350 + fine // 30]],
            "SchurKernel",
        ),
        "pairs": ([VariableSet([0], 400)], [[some(400, 5000), some(400, 5000)]], "FrontalKernel"),
        "chains": ([form], [chains], None),
        "chains and levels": ([form, VariableSet([900], 15)], [chains, [cell, 900 + cell // 60]], None),
        "chains, crossed": ([form, VariableSet([900], 20)], [chains, [cell, some(20, 900, 900)]], None),
        "series, crossed": (*careers(), "FilterKernel"),
        "series that meet": (
            [form],
            [chains, *([some(15, 700) * 60 + day for _ in "ab"] for _ in "abc")],
            "FrontalKernel",
        ),
    }


@pytest.mark.parametrize("families, lines, last", shapes().values(), ids=shapes())
def test_agrees_with_dense_algebra(families, lines, last):
    size = sum(family.members().size for family in families)
    edges, _ = number_pairs(size, [(a, b) for line in lines for i, a in enumerate(line) for b in line[:i]])
    planned = FilterPlan.of(families, edges).symbolic() if last == "FilterKernel" else analyse_pattern(families, edges)
    assert last in (None, type(planned.kernels[-1]).__name__)
    dense = np.zeros((3, size, size))
    dense[:, edges.left, edges.right] = RNG.normal(size=(3, len(edges.left)))
    dense[:, edges.right, edges.left] = dense[:, edges.left, edges.right]
    dense[:, range(size), range(size)] = np.abs(dense).sum(axis=1) + 0.5
    dense[2, 3, 3] = -1
    entries = np.zeros((3, planned.entries))
    entries[:, :size], entries[:, edges.entry] = np.einsum("sii->si", dense), dense[:, edges.left, edges.right]
    factor, sides, inverse = Cholesky(planned, entries), RNG.normal(size=(3, 2, size)), np.linalg.inv(dense[:2])
    assert np.isnan(factor.logdet[2])
    np.testing.assert_allclose(factor.logdet[:2], np.linalg.slogdet(dense[:2])[1])
    np.testing.assert_allclose(factor.solve(sides)[:2], sides[:2] @ inverse, atol=1e-12)
    np.testing.assert_allclose(factor.inverse()[:2, edges.entry], inverse[:, edges.left, edges.right], atol=1e-12)
    np.testing.assert_allclose(factor.variances()[:2], np.einsum("sii->si", inverse))
    drawn = factor.draw(sides)[:2]
    np.testing.assert_allclose(drawn @ dense[:2] @ drawn.mT, sides[:2] @ sides[:2].mT)


def test_a_border_has_the_same_products_whether_or_not_its_pairs_are_listed():
    border, dense = csr_array(RNG.normal(size=(30, 8)) * (RNG.random((30, 8)) < 0.3)), np.cov(RNG.normal(size=(8, 9)))
    for products in BorderProducts(), BorderProducts.of(border.indices, border.indptr, 8):
        np.testing.assert_allclose(np.tril(products.squared(border)), np.tril((border.T @ border).toarray()))
        np.testing.assert_allclose(products.sampled(border, dense), (border @ dense)[border.nonzero()])


def test_a_job_in_a_thread_may_share_out_its_own():
    def total(job):
        return sum(parallel_map(abs, [job, -job], 10**6))

    assert list(parallel_map(total, range(9), 10**6)) == list(range(0, 18, 2))


def test_too_many_tied_levels_are_refused(monkeypatch):
    monkeypatch.setattr(ordering, "MAX_DENSE", 100)
    edges, _ = number_pairs(400, [(some(400, 9000), some(400, 9000))])
    with pytest.raises(ModelError, match="tie .* levels to one another"):
        analyse_pattern([VariableSet([0], 400)], edges)
