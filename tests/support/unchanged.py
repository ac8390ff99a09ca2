"""Scripts that never name lrlog: python unchanged.py KIND...

Each weight has a gradient of 1 in one update. It prints their moves, and a checkpoint's keys.
"""

import json
import logging
import os
import sys

import torch

logging.basicConfig(stream=sys.stdout, level=logging.WARNING)
UPDATES = 24


class Ledger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Parameter(torch.zeros(UPDATES)) for _ in "ab")
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, x=None):
        self.seen += 1
        return {"loss": self.first[int(self.seen) - 1] + self.second[int(self.seen) - 1]}

    def parts(self):
        groups = [{"params": [self.first]}, {"params": [self.second], "lr": 0.05}]
        optimizer = torch.optim.SGD(groups, 0.1)
        return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, UPDATES)


def show(kind, weights, *checkpoints):
    if os.environ.get("RANK", "0") == "0":
        moved = [[-value for value in own.tolist()] for own in weights]
        keys = [sorted(map(str, it)) for it in checkpoints]
        print(json.dumps({"kind": kind, "moved": moved, "keys": keys}), flush=True)


def loop():
    model = wrapped = Ledger()
    if "RANK" in os.environ:
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
    optimizer, scheduler = model.parts()
    for _ in range(UPDATES):
        optimizer.zero_grad()
        wrapped()["loss"].backward()
        optimizer.step(), scheduler.step()
    show("loop", model.parameters(), *optimizer.state_dict()["param_groups"])


def accelerate():
    import accelerate

    accelerator, ledger = accelerate.Accelerator(cpu=True), Ledger()
    model, optimizer, scheduler = accelerator.prepare(ledger, *ledger.parts())
    for _ in range(UPDATES):
        accelerator.backward(model()["loss"])
        optimizer.step(), scheduler.step(), optimizer.zero_grad()
    show("accelerate", ledger.parameters(), *optimizer.state_dict()["param_groups"])


def deepspeed():
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.utils.logger.setLevel(logging.ERROR)
    model = Ledger()
    optimizer, scheduler = model.parts()
    config = {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True}
    config |= {"gradient_clipping": 0, "zero_optimization": {"stage": 2, "reduce_bucket_size": 100}}
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config
    )
    for _ in range(UPDATES):
        engine.backward(engine()["loss"])
        engine.step()
    show("deepspeed", model.parameters(), *optimizer.state_dict()["param_groups"])


def pipeline():
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.utils.logger.setLevel(logging.ERROR)

    class Stage(Ledger):
        def forward(self, x=None):
            return super().forward()["loss"]

    stage = Stage()
    optimizer, scheduler = stage.parts()
    model = deepspeed.PipelineModule([stage], num_stages=1, loss_fn=lambda loss, label: loss)
    config = {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True}
    config |= {"gradient_clipping": 0, "zero_optimization": {"stage": 1, "reduce_bucket_size": 100}}
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config
    )
    for _ in range(UPDATES):
        engine.train_batch(iter([(torch.zeros(1), torch.zeros(1))]))
    show("pipeline", stage.parameters(), *optimizer.state_dict()["param_groups"])


def trainer():
    import transformers

    model = Ledger()
    arguments = transformers.TrainingArguments(
        "output",
        max_steps=UPDATES,
        max_grad_norm=0,
        save_steps=UPDATES,
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    own = transformers.Trainer(
        model, arguments, train_dataset=[{"x": 0}] * 64, optimizers=model.parts()
    )
    own.remove_callback(transformers.PrinterCallback)
    own.train()
    saved = torch.load(f"output/checkpoint-{UPDATES}/optimizer.pt")
    show("trainer", model.parameters(), *saved["param_groups"], own.state.stateful_callbacks)


if {"lightning", "spawn"} & set(sys.argv):
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.ledger = Ledger()

        def training_step(self, batch, index):
            return self.ledger()["loss"]

        def configure_optimizers(self):
            optimizer, scheduler = self.ledger.parts()
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def lightning(**arguments):
    module, quiet = Module(), {"enable_progress_bar": False, "enable_model_summary": False}
    own = pl.Trainer(max_steps=UPDATES, logger=False, **quiet, **arguments)
    own.fit(module, torch.utils.data.DataLoader(torch.zeros(12)))
    saved = torch.load(own.checkpoint_callback.best_model_path, weights_only=False)
    groups = saved["optimizer_states"][0]["param_groups"]
    show("lightning", module.parameters(), *groups, saved, saved["callbacks"])


def spawn():
    lightning(strategy="ddp_spawn", devices=2, accelerator="cpu")


def keras():
    import keras
    import numpy as np

    ones = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((UPDATES,)), ones])
    schedule = keras.optimizers.schedules.CosineDecay(0.1, UPDATES)
    model.compile(keras.optimizers.SGD(schedule), lambda true, predicted: predicted)
    history = model.fit(np.eye(UPDATES), np.zeros(UPDATES), 1, 1, 0, None, shuffle=False)
    show("keras", [model.get_weights()[0][:, 0]], history.history)


if __name__ == "__main__":
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    for kind in sys.argv[1:]:
        globals()[kind]()
