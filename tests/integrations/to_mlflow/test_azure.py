"""Azure ML's documented limits, enforced by a local store. No real workspace was tried."""

import mlflow
import pytest
import torch
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service.utils import _tracking_store_registry

import lrlog
from lrlog.analysis.settings import Settings
from lrlog.integrations.mlflow.services import limits_of
from lrlog.schedules import Linear
from support import pairs

CURVE = [(step, 1 - step / 8) for step in range(8)]


class LimitedStore(SqlAlchemyStore):
    def log_batch(self, run_id, metrics, params, tags):
        stored = self.get_run(run_id).data
        sizes_and_limits = [
            (len({*stored.metrics, *(metric.key for metric in metrics)}), 50),
            (len({*stored.tags, *(tag.key for tag in tags)}), 50),
            (max((len(tag.value) for tag in tags), default=0), 1000),
            (len(metrics), 250),
        ]
        for size, limit in sizes_and_limits:
            if size > limit:
                raise MlflowException.invalid_parameter_value(f"{size} is over the limit")
        super().log_batch(run_id, metrics, params, tags)


@pytest.fixture
def azure(mlflow_store, monkeypatch, tmp_path):
    """A client for an `azureml:` URI, which is registered as Azure's plugin registers its own."""
    store = LimitedStore(mlflow_store.tracking_uri, str(tmp_path))
    monkeypatch.setitem(_tracking_store_registry._registry, "azureml", lambda **uris: store)
    return mlflow.MlflowClient(f"azureml://127.0.0.1/{tmp_path.name}")


def train(azure, groups, run_id=None, **options):
    sink = lrlog.MLflowSink(run_id, tracking_uri=azure.tracking_uri)
    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)]} for _ in range(groups)], lr=1)
    with lrlog.attach(optimizer, sink, schedule=Linear(1, 8), total_steps=8, **options):
        for _ in range(8):
            optimizer.step()
    return sink


def whole_series(sink):
    points = lrlog.read(sink)
    return [tag for tag in {point.tag for point in points} if pairs(points, tag) == CURVE]


def lrlog_run_tags(azure, sink):
    return [name for name in azure.get_run(sink.run_id).data.tags if name.startswith("lrlog.")]


@pytest.mark.parametrize(("groups", "warnings"), [(50, 0), (52, 1)])
def test_the_names_that_fit_arrive_with_few_tags(groups, warnings, azure, warned):
    sink = train(azure, groups)
    assert len(whole_series(sink)) == 50
    assert len(lrlog_run_tags(azure, sink)) <= 6
    assert ["Azure ML allows a run 50 metric names" in text for text in warned()] == [
        True
    ] * warnings


@pytest.mark.parametrize(("script_metrics", "lrlog_metrics"), [(1, 25), (40, 10)])
def test_a_shared_run_keeps_names_for_the_script(script_metrics, lrlog_metrics, azure, warned):
    run_id = azure.create_run("0").info.run_id
    for number in range(script_metrics):
        azure.log_metric(run_id, f"loss{number}", 1)
    sink = train(azure, 52, run_id, extras=["momentum"])
    assert len(whole_series(sink)) == lrlog_metrics
    assert "learning_rate" in whole_series(sink)
    assert len(warned()) == 1


@pytest.mark.parametrize(("groups", "has_plan"), [(25, True), (26, False)])
def test_a_plan_does_not_take_the_names_of_the_real_curves(groups, has_plan, azure, warned):
    sink = train(azure, groups, plan=True)
    assert len(whole_series(sink)) == groups
    assert bool(lrlog.read(sink, plan=True)) == has_plan
    assert len(warned()) == (not has_plan)


def test_series_that_appear_one_by_one_share_their_tags(azure):
    sink = lrlog.MLflowSink(tracking_uri=azure.tracking_uri)
    sink.open()
    for step in range(30):
        sink.write([lrlog.Point(step, f"learning_rate/layer{step}", 0.5, 1e9, None)])
    assert len(lrlog.read(sink)) == 30
    assert len(lrlog_run_tags(azure, sink)) <= 3


def test_long_settings_and_many_resumes_cost_no_points(azure, warned):
    sink = lrlog.MLflowSink(tracking_uri=azure.tracking_uri)
    sink.open()
    for step in range(60):
        settings = Settings(tag="learning_rate", first_step=step, schedule="long" * 300)
        sink.write_settings(settings.to_dict())
        sink.write_held(True)
        sink.write([lrlog.Point(step, "learning_rate", 0.5, 1e9, None)])
    sink.write([lrlog.Point(60, "learning_rate/head", 0.5, 1e9, None)])
    assert len(lrlog.read(sink)) == 61
    too_long, too_many = warned()
    assert "1000 characters" in too_long and "50 tags" in too_many


def test_azure_is_also_known_by_its_host():
    assert limits_of("https://westeurope.api.azureml.ms/mlflow/v1.0").service == "Azure ML"
    assert limits_of("https://127.0.0.1/a.api.azureml.ms/").service == "MLflow"
