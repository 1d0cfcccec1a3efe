"""The sentences and tables of a regression that is read as a meta-analysis."""

import math

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import TableBlock
from truetalent.results.regression import Regression

_SUBGROUPS = 200  # more populations are a batch of jobs, whose errors are worked out only when asked for
_CENTRE = ["mean", "se", "low", "high", "new_low", "new_high"]


def is_meta_analysis(fitted: Regression) -> bool:
    return (bool(fitted.counted.se) or fitted.method == "reml") and len(fitted.summary) <= _SUBGROUPS


def mean_in_words(fitted: Regression, rate: w.Format) -> str:
    if not fitted.priors[0].coefficients.size:
        return f"Their mean, weighted by luck alone, is {rate(fitted.pooled)}."
    low, high = map(rate, fitted.mean_interval)
    how = ", Knapp-Hartung" if fitted.method == "reml" and not fitted.priors[0].fixed_ballast else ""
    at = " at average terms" if fitted.toward.terms else ""
    return f"Random-effects mean {rate(fitted.mean)}{at} ({w.width(fitted.level)}{how}: {low} to {high})."


def spread_in_words(fitted: Regression, rate: w.Format) -> list[str]:
    """For records with standard errors."""
    found, level = fitted.heterogeneity, w.width(fitted.level)
    low, high = (w.figure(math.sqrt(fitted.noise / end) if end else math.inf) for end in fitted.ballast_interval[::-1])
    about = " about the centre" if fitted.centre != "mean" else ""
    doubt = "" if fitted.call.get("ballast") is not None else f" ({level}: {low} to {high})"
    sentences = [f"True values have an sd{about} of {w.figure(fitted.talent_sd)}{doubt}."]
    if found.df:
        sentences.append(
            f"Heterogeneity{' left by the terms' if fitted.toward.terms else ''}: Q = {w.figure(found.q, 4)} on "
            f"{found.df:,} df, {w.p_is(found.p)}; I^2 = {w.percent(found.i2)}; tau^2 = {w.figure(found.tau2)}."
        )
    if fitted.centre != "prior":
        low, high = map(rate, fitted.new_interval)
        which = f"{w.noun(fitted.entity)}{' with average terms' if fitted.toward.terms else ''}"
        sentences.append(f"The true value of a new {which} would lie between {low} and {high} ({level}).")
    return sentences


def pooling_block(fitted: Regression, rate: w.Format) -> TableBlock:
    frame = fitted.pooling.insert_column(len(fitted.by), fitted.summary["entities"])
    formats = dict.fromkeys(_CENTRE, rate) | dict.fromkeys(["q", "tau2"], w.figure)
    formats |= {"p": w.p_value, "i2": w.percent}
    return TableBlock(frame.drop("se", "df", strict=False), "", frame.columns[: len(fitted.by)], formats, "pooling")


def coefficients_block(fitted: Regression) -> TableBlock:
    frame: pl.DataFrame = fitted.coefficient_table
    formats = dict.fromkeys(["coefficient", "se", "low", "high"], w.figure) | {"p": w.p_value}
    title = f"The centre, on the {fitted.priors[0].family.link_scale} scale"
    return TableBlock(frame, title, frame.columns[: len(fitted.by) + 1], formats, "coefficient_table")
