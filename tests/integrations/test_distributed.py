"""Real processes on loopback. Each rank names its own files, to show which ranks wrote."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import lrlog
from lrlog.schedules import Cosine
from support import pairs, python, run, script, steps
from support.servers import free_port

SCHEDULE = Cosine(1e-3, 1000)


def torchrun(source):
    rendezvous = ("--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2")
    run(
        sys.executable,
        "-m",
        "torch.distributed.run",
        *rendezvous,
        script(source),
        GLOO_SOCKET_IFNAME="lo",
    )


def results():
    return [json.loads(Path(f"result{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize(
    "wrapper", ["DistributedDataParallel(model)", "fully_shard(model, mesh=mesh)"]
)
def test_every_rank_is_driven_and_only_rank_0_writes_across_a_distributed_checkpoint(wrapper):
    torchrun(f"""
    import json, os, torch, lrlog
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.fsdp import fully_shard
    from torch.nn.parallel import DistributedDataParallel

    dist.init_process_group("gloo")
    rank, mesh = dist.get_rank(), dist.init_device_mesh("cpu", (2,))
    moves, collectives = [], []
    calls = dist.group.WORLD._get_sequence_number_for_group

    for resume in (False, True):
        model = torch.nn.Linear(1, 2, bias=False).double()
        model = {wrapper}
        optimizer = torch.optim.SGD(model.parameters(), 9)
        def weight():
            (value,) = model.parameters()
            return (value.to_local() if hasattr(value, "to_local") else value)[0].item()
        before = calls()
        schedule = lrlog.schedules.{SCHEDULE!r}
        log = lrlog.attach(optimizer, schedule=schedule, journal=f"rank{{rank}}.jsonl")
        collectives.append(calls() - before)
        if resume:
            weights, state = get_state_dict(model, optimizer)
            dcp.load({{"model": weights, "optimizer": state}}, checkpoint_id="checkpoint")
            set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)
        for _ in range(130):
            start = weight()
            model(torch.ones(1).double()).sum().backward()
            before = calls()
            optimizer.step()
            collectives.append(calls() - before)
            optimizer.zero_grad()
            moves.append(start - weight())
        weights, state = get_state_dict(model, optimizer)
        dcp.save({{"model": weights, "optimizer": state}}, checkpoint_id="checkpoint")
        before = calls()
        log.close()
        collectives.append(calls() - before)
    with open(f"result{{rank}}.json", "w") as file:
        json.dump([moves, sum(collectives), calls()], file)
    dist.destroy_process_group()
    # Gloo's thread may still be freeing the checkpoint's tensors. If Python shuts down meanwhile,
    # the process aborts, with or without lrlog.
    os._exit(0)
    """)
    logged = pairs(lrlog.read("rank0.jsonl"))
    for moves, our_collectives, all_collectives in results():
        assert logged == [(step, pytest.approx(move)) for step, move in enumerate(moves)]
        assert moves[250] == pytest.approx(8.536e-4, rel=1e-4)
        assert our_collectives == 0 < all_collectives
    assert len(Path("rank0.jsonl").read_text().splitlines()) == 260
    assert not Path("rank1.jsonl").exists()


def test_lightning_pickles_the_callback_to_its_ranks_and_only_rank_0_writes():
    python(
        """
        import lightning, lrlog, torch
        from lrlog.integrations.lightning import LearningRateLoggingCallback

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))
            def training_step(self, batch, index):
                return self.weight * 1
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 9)
            def on_train_end(self):
                open(f"result{self.global_rank}.json", "w").write(str(self.weight.item()))

        if __name__ == "__main__":
            callback = LearningRateLoggingCallback(schedule=lrlog.schedules.Linear(1))
            trainer = lightning.Trainer(
                accelerator="cpu", devices=2, strategy="ddp_spawn", max_epochs=1,
                callbacks=[callback],
            )
            trainer.fit(Module(), torch.utils.data.DataLoader(range(8)))
        """,
        GLOO_SOCKET_IFNAME="lo",
    )
    assert results() == [-2.5, -2.5]  # to the end of the run, which two ranks halve
    (journal,), (_,) = Path("lrlog_runs").glob("*.jsonl"), Path().rglob("*tfevents*")
    assert pairs(lrlog.read(journal)) == pairs(lrlog.read("lightning_logs"))
    assert pairs(lrlog.read(journal)) == [(step, 1 - step / 4) for step in range(4)]


@pytest.mark.parametrize(
    "names", [("SLURM_PROCID", "SLURM_NTASKS"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")]
)
def test_the_ranks_of_one_job_write_once_though_they_attach_before_the_group_exists(names):
    path = script(f"""
    import os, torch, lrlog
    rank = int(os.environ[{names[0]!r}])
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
    with lrlog.attach(optimizer, lrlog.TensorBoardSink(f"rank{{rank}}"), journal=False):
        torch.distributed.init_process_group("gloo", "file://{Path.cwd()}/store", None, 2, rank)
        optimizer.step()
    torch.distributed.barrier()
    """)
    with subprocess.Popen(
        [sys.executable, path], env=os.environ | {names[0]: "1", names[1]: "2"}
    ) as other:
        try:
            run(sys.executable, path, **{names[0]: "0", names[1]: "2"})
            assert other.wait(120) == 0
        finally:
            other.kill()
    assert pairs(lrlog.read("rank0")) == [(0, 0.5)] and not Path("rank1").exists()


FIT = """
    import json, sys, numpy, tensorflow as tf, lrlog, {package} as keras
    from lrlog.integrations.keras import LARS, LearningRateLoggingCallback
    rank = sys.argv[1]
    {strategy}
    with strategy.scope():
        layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((1,)), layer])
        model.compile({optimizer}, lambda target, output: output)
    schedule = lrlog.schedules.Linear(1, 8)
    callback = LearningRateLoggingCallback(schedule=schedule, journal=f"rank{{rank}}.jsonl")
    data = numpy.ones((8, 1), "float32")
    batches = tf.data.Dataset.from_tensor_slices((data, data)).batch(2)
    model.fit(batches, callbacks=[callback], verbose=0)
    json.dump(model.get_weights()[0].item(), open(f"result{{rank}}.json", "w"))
"""
MIRRORED = (
    "tf.config.set_logical_device_configuration(tf.config.list_physical_devices('CPU')[0], "
    "[tf.config.LogicalDeviceConfiguration()] * 2); "
    "strategy = tf.distribute.MirroredStrategy(['CPU:0', 'CPU:1'])"
)


@pytest.mark.parametrize(
    ("package", "optimizer"),
    [
        ("keras", "keras.optimizers.SGD(9.0)"),
        ("keras", "LARS(9.0, momentum=0, exclude_from_weight_decay=['kernel'])"),
        ("tf_keras", "keras.optimizers.SGD(9.0)"),
    ],
)
def test_a_mirrored_strategy(package, optimizer):
    source = FIT.format(package=package, strategy=MIRRORED, optimizer=optimizer)
    python(source, 0, KERAS_BACKEND="tensorflow")
    assert json.loads(Path("result0.json").read_text()) == -3.25
    assert pairs(lrlog.read("rank0.jsonl")) == [(step, 1 - step / 8) for step in range(4)]


def test_a_multi_worker_strategy():
    strategy = "strategy = tf.distribute.MultiWorkerMirroredStrategy()"
    path = script(
        FIT.format(package="tf_keras", strategy=strategy, optimizer="keras.optimizers.SGD(9.0)")
    )
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    configs = [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in (0, 1)
    ]
    with subprocess.Popen(
        [sys.executable, path, "1"], env=os.environ | {"TF_CONFIG": configs[1]}
    ) as other:
        try:
            run(sys.executable, path, 0, TF_CONFIG=configs[0])
            assert other.wait(120) == 0
        finally:
            other.kill()
    assert results() == [-3.25, -3.25]
    assert steps(lrlog.read("rank0.jsonl")) == [0, 1, 2, 3]
    assert not Path("rank1.jsonl").exists()
