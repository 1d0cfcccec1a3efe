"""Posteriors, in effective draws a second of the worst parameter, group effects included, over the whole call."""

import time

import numpy as np
import polars as pl
from harness import Contest, Timed, job, peak_megabytes
from scipy.special import expit, ndtri

import truetalent as tt


def games(players, folder):
    """One season of player-games."""
    if folder and players == 500:
        table = pl.scan_parquet(folder / "nba_games.parquet").filter(pl.col("season") == 2018, pl.col("fg3a") > 0)
        early = pl.col("date").cast(pl.String) <= "2018-01-11"
        return table.select("opponent", "home", player="player_id", y="fg3m", n="fg3a", early=early).collect()
    rng, rows = np.random.default_rng(4), 38 * players
    player, opponent = rng.choice(players, rows, p=rng.dirichlet(np.ones(players))), rng.integers(30, size=rows)
    p = expit(-0.58 + rng.normal(0, 0.12, players)[player] + rng.normal(0, 0.02, 30)[opponent])
    n, (home, early) = 1 + rng.poisson(2.7, rows), rng.integers(2, size=(2, rows))
    return pl.DataFrame(
        {"player": player, "opponent": opponent, "home": home, "y": rng.binomial(n, p), "n": n, "early": early > 0}
    )


def warm(run, judge):
    """Time 4 x 1,000 draws after a short first call, and judge them off the clock."""

    def timed():
        run(100, 1)
        began = time.perf_counter()
        found = run(1000, 2)
        seconds, megabytes = time.perf_counter() - began, peak_megabytes()
        spread, sizes = judge(found)
        return Timed((float(spread.mean()), float(spread.std())), seconds, float(sizes.min()), megabytes, warmed=True)

    return timed


def judge_chains(chains, count=4):
    """The draws of the players' spread, and the bulk effective size of every quantity."""
    import arviz

    columns = [np.asarray(x, float).reshape(count, 4000 // count, -1) for x in chains.values()]
    sizes = arviz.ess(arviz.convert_to_dataset(np.concatenate(columns, axis=2)))["x"].to_numpy()
    return np.asarray(chains["sd_player"]), sizes


def sizes_of_copies(draws, copies):
    """Each column's effective size, where row i is one of `copies[i]` copies of an independent proposal.

    The variance of a mean is the sum of copies * score^2, over n^2. Scores are normal scores of ranks, as for chains.
    """
    ranks = 1 + draws.argsort(axis=0).argsort(axis=0)
    scores = ndtri((ranks - 3 / 8) / (len(draws) + 1 / 4))
    return len(draws) / np.average(np.broadcast_to(copies[:, None], draws.shape), axis=0, weights=scores**2)


def judge_ours(posterior):
    if posterior.route == "HMC":
        return judge_chains(posterior.draws, posterior.chains)
    # A chain's formula would take shuffled copies for independent draws, so count the copies.
    _, origins, counts = np.unique(posterior.draws["mu"][posterior.kept], return_inverse=True, return_counts=True)
    effects = [sizes_of_copies(draws, counts[origins]) for draws in posterior.draws.values() if draws.ndim == 2]
    return posterior.draws["sd_player"], np.concatenate([*effects, list(posterior.ess.values())])


def contest(table, groups, slopes, scratch):
    terms = ["mu", *(f"b_{x}*{x}" for x in slopes), *(f"u_{g}[{g}]" for g in groups)]
    lines = [f"y ~ Binomial(n, logistic({' + '.join(terms)}))", "mu ~ Normal(0, 5)"]
    lines += [f"b_{x} ~ Normal(0, 5)" for x in slopes]
    lines += [f"u_{g}[{g}] ~ Normal(0, sd_{g}); sd_{g} ~ HalfNormal(1)" for g in groups]
    model, (y, n) = "; ".join(lines), table.select("y", "n").cast(pl.Int32).to_numpy().T
    codes = {g: np.unique(table[g].to_numpy(), return_inverse=True)[1] for g in groups}

    def log_odds(normal, half_normal):
        """Non-centred, which is how both peers do best here."""
        total = normal("mu", 5, ()) + sum(normal(f"b_{x}", 5, ()) * table[x].to_numpy() for x in slopes)
        for g, code in codes.items():
            total = total + (half_normal(f"sd_{g}") * normal(f"z_{g}", 1, (int(code.max()) + 1,)))[code]
        return total

    def by_nutpie(draws, seed):
        import pymc as pm

        with pm.Model():
            score = log_odds(lambda name, sd, shape: pm.Normal(name, 0, sd, shape=shape), pm.HalfNormal)
            pm.Binomial("y", n=n, logit_p=score, observed=y)
            trace = pm.sample(draws, tune=draws, chains=4, nuts_sampler="nutpie", random_seed=seed, progressbar=False)
        return {name: x.values for name, x in trace.posterior.items() if not name.endswith("__")}

    def by_numpyro(draws, seed):
        import numpyro

        numpyro.set_host_device_count(4)
        import jax
        from numpyro import distributions, infer

        def density():
            score = log_odds(
                lambda name, sd, shape: numpyro.sample(name, distributions.Normal(0, sd), sample_shape=shape),
                lambda name: numpyro.sample(name, distributions.HalfNormal(1)),
            )
            numpyro.sample("y", distributions.Binomial(n, logits=score), obs=y)

        chains = infer.MCMC(infer.NUTS(density), num_warmup=draws, num_samples=draws, num_chains=4, progress_bar=False)
        chains.run(jax.random.key(seed))
        return jax.device_get(chains.get_samples(group_by_chain=True))

    table.write_parquet(scratch / "rows.parquet")
    return Contest(
        warm(lambda draws, seed: tt.sample(model, table, 4 * draws, seed), judge_ours),
        {"PyMC + nutpie": warm(by_nutpie, judge_chains), "NumPyro": warm(by_numpyro, judge_chains)},
        lambda ours, theirs: np.allclose(ours, theirs, rtol=0, atol=0.2 * ours[1]),
        ["sample", scratch / "rows.parquet", "--model", model],
    )


@job({"small": 50, "usual": 500, "ten times": 5_000}, target=20)
def half_season(players, folder, scratch):
    """Posterior of shooters' talent from half a season, in effective draws a second"""
    sums = games(players, folder).filter("early").group_by("player").agg(pl.col("y", "n").sum())
    return contest(sums.filter(pl.col("n") >= 20).sort("player"), ["player"], [], scratch)


@job({"small": 50, "usual": 500, "ten times": 5_000}, target=10)
def crossed(players, folder, scratch):
    """Posterior of shooters crossed with defences, in effective draws a second"""
    return contest(games(players, folder), ["player", "opponent"], ["home"], scratch)


@job({"usual": 400}, target=10)
def by_chains(players, folder, scratch):
    """Posterior of crossed effects from four 0/1 rows a player, which needs chains, in effective draws a second"""
    rng, player = np.random.default_rng(8), np.repeat(np.arange(players), 4)
    opponent = rng.integers(20, size=len(player))
    y = rng.binomial(1, expit(rng.normal(0, 2.5, players)[player] + rng.normal(0, 1, 20)[opponent]))
    table = pl.DataFrame({"player": player, "opponent": opponent, "y": y, "n": 1})
    return contest(table, ["player", "opponent"], [], scratch)
