"""Log folders in an object store: moto's S3 server on loopback, behind the proxy of faults."""

import fsspec
import lightning
import pytest

import lrlog
from lrlog.integrations.lightning import LearningRateLoggingCallback
from lrlog.integrations.tensorboard import file_output
from support import pairs, python, steps, wait_until
from support.lightning_training import QUIET, module_for
from support.servers import Proxy, Server
from support.situations import Situation
from support.trackers import tensorboard_pairs


@pytest.fixture(scope="module")
def server():
    pytest.importorskip("moto")
    with Server("moto.server") as server:
        yield server


@pytest.fixture
def bucket(server, monkeypatch, request):
    """The proxy, with the attributes `bucket`, and `system`, which goes past it."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    with Proxy(server.port) as proxy:
        settings = {"endpoint_url": proxy.url, "config_kwargs": {"retries": {"max_attempts": 0}}}
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        monkeypatch.setenv("FSSPEC_S3_ENDPOINT_URL", proxy.url)
        proxy.system = fsspec.filesystem("s3", endpoint_url=server.url, use_listings_cache=False)
        proxy.bucket = f"s3://bucket-{proxy.server_port}"
        proxy.system.mkdir(proxy.bucket)
        yield proxy
        proxy.shutdown()


def record(log, span):
    for step in span:
        log.record(step, 2.0 ** -(step % 100))


def as_tensorboard_reads(bucket, folder, key="learning_rate"):
    bucket.system.get(f"{bucket.bucket}/{folder}/", "copy", recursive=True)
    return tensorboard_pairs("copy", key)


def test_every_point_arrives_through_an_outage_and_a_resume(bucket, warned):
    url = f"{bucket.bucket}/run"
    with lrlog.Recorder(lrlog.TensorBoardSink(url), checks=False) as log:
        record(log, range(50))
        assert log.flush()
        bucket.fault = 503
        record(log, range(50, 100))
        assert not log.flush(0.5)
        wait_until(warned)
        bucket.fault = None
        record(log, range(100, 150))
    assert log.close()
    with lrlog.Recorder(lrlog.TensorBoardSink(url)) as log:
        log.record(120, 0.75)
    expected = [(step, 2.0 ** -(step % 100)) for step in range(120)] + [(120, 0.75)]
    assert pairs(lrlog.read(url)) == pairs(lrlog.read(bucket.bucket)) == expected
    assert (as_tensorboard_reads(bucket, "run"), len(warned())) == (expected, 1)


def test_files_and_bytes_stay_in_proportion_even_when_flushed_all_the_time(bucket):
    with lrlog.Recorder(lrlog.TensorBoardSink(f"{bucket.bucket}/run")) as log:
        for start in range(0, 6000, 100):
            record(log, range(start, start + 100))
            assert log.flush()
    sizes = bucket.system.du(bucket.bucket, total=False)
    assert len(sizes) <= 6 and bucket.bytes_sent < 8 * sum(sizes.values())
    assert len(as_tensorboard_reads(bucket, "run")) == 6000


def test_points_are_sent_without_a_flush_and_at_exit(bucket, monkeypatch):
    monkeypatch.setattr(file_output, "_SHORTEST_WAIT", 0.1)
    with lrlog.Recorder(sink := lrlog.TensorBoardSink(f"{bucket.bucket}/live")) as log:
        record(log, range(3))
        wait_until(lambda: len(list(sink.read())) == 3)
    python(f"import lrlog\nlrlog.Recorder(lrlog.TensorBoardSink('{bucket.bucket}/a')).record(0, 1)")
    assert pairs(lrlog.read(f"{bucket.bucket}/a")) == [(0, 1)]


def test_a_trainers_remote_folder_is_followed(bucket):
    class Remote(lightning.pytorch.loggers.TensorBoardLogger):
        """Its own writer would go to AWS, and not through fsspec."""

        experiment = property(lambda self: None)
        log_metrics = log_hyperparams = log_graph = save = finalize = lambda *it, **more: None

    logger, callbacks = Remote(bucket.bucket, version=0), [LearningRateLoggingCallback()]
    trainer = lightning.Trainer(max_epochs=1, logger=logger, callbacks=callbacks, **QUIET)
    trainer.fit(module_for(Situation("smooth", "smooth")))
    assert (
        len(as_tensorboard_reads(bucket, "lightning_logs/version_0", "lrlog/learning_rate")) == 12
    )


@pytest.mark.parametrize("url", ["memory://runs/a", "file://{}/a b"])
def test_other_urls_are_written_and_read(url, tmp_path):
    with lrlog.Recorder(lrlog.TensorBoardSink(url := url.format(tmp_path)), journal=False) as log:
        record(log, range(3))
    assert steps(lrlog.read(url)) == [0, 1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["a b"] * url.startswith("file")


def test_a_missing_driver_is_named():
    source = "import sys, lrlog\nsys.modules['s3fs'] = None\nlrlog.TensorBoardSink('s3://bucket/a')"
    assert "s3fs" in python(source, status=1).stderr.splitlines()[-1]


def test_a_journal_at_a_url_is_refused(tmp_path):
    with pytest.raises(ValueError, match="A journal is a local file"):
        lrlog.Recorder(journal="memory://x")
    assert list(tmp_path.iterdir()) == []
