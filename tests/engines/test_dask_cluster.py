import pytest
from backtest.leagues import MODELS, games, run

distributed = pytest.importorskip("distributed")


def test_backtest_on_a_cluster_equals_one_alone():
    table, methods = games(), ["raw", "history", "auto", "logit-normal", "marcel", "project", MODELS["binomial"]]
    local = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        with distributed.get_task_stream(client) as stream:
            shared = run(table, methods=methods, executor=client.get_executor())
        assert len({task["worker"] for task in stream.data}) == 2
    alone = run(table, methods=methods)
    assert shared.predictions.equals(alone.predictions) and shared.scores.equals(alone.scores)
    assert shared.failures.equals(alone.failures)
