"""The figures of docs/leagues-reference.md: bias against harder cases, and calibration of talent, ranks and flags."""

import sys
from pathlib import Path

import numpy as np
from scipy.special import expit

import truetalent as tt

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from regress.test_adjust import COUNTED, column, hospitals, league

TABLES, SEED, DESIGN = 50, 1000, {"count": 80, "rows": (20, 200)}


def by_mixed_model(table):
    """The usual way: a random intercept, standardised in the same manner."""
    fit = tt.fit("y ~ Bernoulli(logistic(a + b*x + c*(ward == 1) + d*(ward == 2) + u[h])); u[h] ~ Normal(0, s)", table)
    p, x, ward = fit.params, table["x"].to_numpy(), table["ward"].to_numpy()
    scores = p["a"] + p["b"] * x + p["c"] * (ward == 1) + p["d"] * (ward == 2)
    return expit(scores + fit.effects()["mean"].to_numpy()[:, None]).mean(axis=1)


def errors(talent, truth, intake):
    """In sds of talent: the mean error of the quarter with the hardest cases less the easiest's, and the rmse."""
    misses, (easy, hard) = (talent - truth) / truth.std(), np.quantile(intake, [0.25, 0.75])
    return misses[intake > hard].mean() - misses[intake < easy].mean(), np.sqrt(np.mean(misses**2))


def calibration(found, truth):
    """The coverage of talent and of ranks, and how many flags there are and how many are false."""
    ranks, true = found.ranks(draws=1000).sort("h"), 1 + (-truth).argsort().argsort()
    verdict = found.flag(fdr=0.1, draws=1000).sort("h")["verdict"].fill_null("").to_numpy()
    return (
        np.mean((column(found, "low") <= truth) & (truth <= column(found, "high"))),
        np.mean((ranks["rank_low"].to_numpy() <= true) & (true <= ranks["rank_high"].to_numpy())),
        np.sum(verdict != ""),
        np.sum(verdict == np.where(truth > truth.mean(), "below", "above")),
    )


def main():
    for luck in COUNTED:
        ways = {"adjust": lambda table, found: column(found)}
        if luck == "binomial":
            ways["toward"] = lambda table, _: column(league(table, adjust=None, toward=["x", "factor(ward)"]))
            ways["mixed model"] = lambda table, _: by_mixed_model(table)
        scores, checks = {name: [] for name in ways}, []
        for seed in range(SEED, SEED + TABLES):
            table, truth, intake = hospitals(luck, seed, **DESIGN)
            found = league(table, luck)
            checks.append(calibration(found, truth))
            for name, way in ways.items():
                scores[name].append(errors(way(table, found), truth, intake))
        for name, own in scores.items():
            (gap, rmse), error = np.mean(own, axis=0), np.std(own, axis=0)[0] / TABLES**0.5
            print(f"{luck}, {name}: penalty {gap:+.2f} (se {error:.2f}), rmse {rmse:.2f}")
        talent, ranks, flags, false = np.mean(checks, axis=0)
        print(f"{luck}: talent covered {talent:.1%}, ranks {ranks:.1%}, false flags {false / flags:.1%}")


if __name__ == "__main__":
    main()
