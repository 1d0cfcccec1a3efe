"""A real local Spark session, and Dask. Each is skipped where it is not installed."""

import every_method
import polars as pl
import pushed
import pytest


@pytest.fixture(scope="module", params=["dask", "spark"])
def convert(request, tmp_path_factory):
    def saved(frame):
        path = str(tmp_path_factory.mktemp("table") / "games.parquet")
        (frame.write_parquet if isinstance(frame, pl.DataFrame) else frame.to_parquet)(path)
        return path

    if request.param == "dask":
        dask = pytest.importorskip("dask.dataframe")
        yield lambda frame: dask.read_parquet(saved(frame)).repartition(npartitions=3)
        return
    builder = pytest.importorskip("pyspark.sql").SparkSession.builder.master("local[2]")
    options = {"ui.enabled": "false", "sql.shuffle.partitions": "2", "driver.host": "127.0.0.1"}
    options["sql.session.timeZone"] = pushed.ZONE
    spark = builder.config(map={f"spark.{key}": value for key, value in options.items()}).getOrCreate()
    yield lambda frame: spark.read.parquet(saved(frame))
    spark.stop()


@pytest.mark.parametrize("case", pushed.CASES)
def test_sums(convert, case, monkeypatch):
    pushed.check_sums(convert, case, monkeypatch)


def test_fetch(convert):
    pushed.check_fetch(convert)


def test_filters(convert, request):
    ordered = request.node.callspec.params["convert"] != "spark"  # which has no ordered categories
    pushed.check_filters(convert, [where for where in pushed.FILTERS if ordered or "level" not in where])


@pytest.mark.parametrize("verb", every_method.VERBS)
def test_every_method_of_every_result(convert, verb, tmp_path, monkeypatch):
    every_method.check(verb, convert, pl.DataFrame, tmp_path, monkeypatch)


def test_large_tables_stay(convert, monkeypatch):
    pushed.check_large_tables_stay(convert, monkeypatch)
