"""Situations under DeepSpeed: two groups, accumulation and a resume. Run it with torchrun."""

import itertools
import logging
import os
import shutil
import sys

import deepspeed
import torch
import torch.distributed as dist

import lrlog
from support import close_to, values
from support.situations import SCHEDULE, Situation, applied
from support.torch_training import Ledger, optimizer_for, scheduler_for

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # or it builds a C++ helper
deepspeed.utils.logger.setLevel(logging.ERROR)
deepspeed.init_distributed("gloo")

LOGGED = Situation("logged", "smooth", accumulation=2, groups=2)
DRIVEN = Situation("driven", "constant", {"schedule": SCHEDULE}, accumulation=2, groups=2)


class Model(Ledger):
    def __init__(self, situation):
        super().__init__(situation)
        # ZeRO-3 gathers a module's own parameters when it is called, and a list never is.
        self.first, self.second = self.groups
        del self.groups

    def forward(self, x=None):
        batch = int(self.seen)
        self.seen += 1
        return {"loss": self.first[batch] + self.second[batch]}

    @property
    def both(self):
        return [self.first, self.second]

    def weights(self):
        with deepspeed.zero.GatheredParameters(self.both):
            return [weights.tolist() for weights in self.both]


def parts(situation):
    model = Model(situation)
    optimizer = optimizer_for(situation, type("Groups", (), {"groups": model.both}))
    return model, optimizer, scheduler_for(situation, optimizer)


def config(stage):
    # Small sub-groups make stage 3 call `step` more often than there are groups.
    zero = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": zero | {"sub_group_size": 10, "stage3_prefetch_bucket_size": 10},
    }


def check(name, situation, sink, weights):
    for tag, own, mult in zip(
        ("learning_rate", "learning_rate/group1"), weights, (1, 0.5), strict=True
    ):
        rates = [rate for rate, _ in applied(situation, own)]
        assert len(rates) == 48 and len(set(rates)) > 40, name
        assert values(sink.points, tag) == (close_to(rates) if dist.get_rank() == 0 else []), (
            name,
            sink.points[:6],
            rates[:3],
        )
        if situation is DRIVEN:
            assert rates == close_to([mult * SCHEDULE(step) for step in range(48)]), name
    print("checked:", name, situation.name, flush=True)


def with_engine(stage, situation, attach_to):
    sink = lrlog.MemorySink()
    for resumes in (False, True):
        model, optimizer, scheduler = parts(situation)
        log = attach_to == "first" and lrlog.attach(optimizer, sink, **situation.options)
        engine, wrapper, *_ = deepspeed.initialize(
            model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config(stage)
        )
        if attach_to:
            log = log or lrlog.attach(wrapper, sink, **situation.options)
        if resumes:
            engine.load_checkpoint("checkpoint")
        for _ in range(48):
            engine.backward(engine(torch.zeros(1))["loss"])
            engine.step()
        engine.save_checkpoint("checkpoint")
        assert not log or log.close()
    weights = model.weights()
    if attach_to:
        check(f"stage {stage}, attached to the {attach_to}", situation, sink, weights)
    return weights


def with_muon(stage):
    """DeepSpeed's Muon steps an inner Adam, which under ZeRO has no groups for some slices."""
    model = torch.nn.Linear(4, 4)
    settings = config(stage) | {"gradient_accumulation_steps": 1}
    settings["optimizer"] = {"type": "Muon", "params": {"lr": 0.02, "torch_adam": True}}
    engine, wrapper, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=settings
    )
    with lrlog.attach(wrapper, sink := lrlog.MemorySink(), schedule=SCHEDULE):
        moves = []
        for _ in range(8):
            before = model.bias[0].item()
            engine.backward(engine(torch.ones(4)).sum())
            engine.step()
            moves.append(before - model.bias[0].item())
    tags = sorted({point.tag for point in sink.points})
    assert len(tags) == 2, tags
    for tag in tags:  # With a constant gradient, Adam moves a weight by the rate.
        assert values(sink.points, tag) == close_to(moves, rel=1e-3), (tag, sink.points, moves)
    print("checked: Muon, stage", stage, flush=True)


def with_accelerate(stage, situation):
    from accelerate import Accelerator, DeepSpeedPlugin

    forget_accelerate()
    accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config(stage)))
    model, optimizer, scheduler = parts(situation)
    engine, optimizer = accelerator.prepare(model, optimizer)
    assert isinstance(engine, deepspeed.DeepSpeedEngine)
    with lrlog.attach(optimizer, sink := lrlog.MemorySink(), **situation.options):
        for batch in range(96):
            with accelerator.accumulate(engine):
                accelerator.backward(engine(torch.zeros(1))["loss"])
                optimizer.step()
            if scheduler and batch % 2:
                scheduler.step()
    check(f"accelerate, stage {stage}", situation, sink, model.weights())


def with_lightning(stage, situation):
    import lightning
    from lightning.pytorch.strategies import DeepSpeedStrategy

    from lrlog.integrations.lightning import LearningRateLoggingCallback
    from support.lightning_training import QUIET

    class OnCpu(DeepSpeedStrategy):
        """Lightning's strategy insists on a GPU, which the rest of it does not need."""

        root_device = torch.device("cpu", 0)

        def setup_environment(self):
            self.set_world_ranks()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.optimizer, self.scheduler = parts(situation)

        def training_step(self, batch, index):
            return (
                2 * self.model()["loss"]
            )  # both Lightning and DeepSpeed divide by the accumulation

        def configure_optimizers(self):
            schedulers = [{"scheduler": self.scheduler, "interval": "step"}]
            return [self.optimizer], schedulers if self.scheduler else []

    settings = config(stage)
    del settings["gradient_accumulation_steps"]
    strategy = OnCpu(config=settings)
    callback = LearningRateLoggingCallback(sink := lrlog.MemorySink(), **situation.options)
    trainer = lightning.Trainer(
        strategy=strategy,
        accelerator="cpu",
        max_epochs=4,
        accumulate_grad_batches=2,
        callbacks=[callback],
        logger=False,
        **QUIET,
    )
    trainer.fit(module := Module(), torch.utils.data.DataLoader(range(24)))
    assert isinstance(trainer.strategy.model, deepspeed.DeepSpeedEngine)
    check(f"Lightning, stage {stage}", situation, sink, module.model.weights())


def with_trainer(stage, situation):
    import transformers

    from lrlog.integrations.transformers import LearningRateLoggingCallback
    from support.trainer_training import StopAt

    class Trainer(transformers.Trainer):
        def create_optimizer(self, *arguments):
            self.optimizer = own
            return own

        def create_scheduler(self, *arguments, **keywords):
            self.lr_scheduler = scheduler or torch.optim.lr_scheduler.ConstantLR(own, 1)
            return self.lr_scheduler

    shutil.rmtree("output", ignore_errors=True)
    sink = lrlog.MemorySink()
    for stop, checkpoint in ((24, None), (None, "output/checkpoint-24")):
        forget_accelerate()
        model, own, scheduler = parts(situation)
        arguments = transformers.TrainingArguments(
            "output",
            num_train_epochs=4,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            max_grad_norm=0,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            deepspeed=config(stage),
        )
        callbacks = [LearningRateLoggingCallback(sink, **situation.options), StopAt(stop)]
        trainer = Trainer(model, arguments, train_dataset=[{"x": 0}] * 24, callbacks=callbacks)
        trainer.train(resume_from_checkpoint=checkpoint)
        assert isinstance(trainer.model_wrapped, deepspeed.DeepSpeedEngine)
    check(f"the Trainer, stage {stage}", situation, sink, model.weights())


def with_its_scheduler(shape, expected, kind="WarmupLR", **parameters):
    import transformers

    from lrlog.integrations.transformers import LearningRateLoggingCallback

    forget_accelerate()
    scheduler = {"scheduler": {"type": kind, "params": parameters}} if parameters else {}
    arguments = transformers.TrainingArguments(
        "output",
        max_steps=12,
        learning_rate=1e-5,
        warmup_steps=4,
        lr_scheduler_type=shape,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        max_grad_norm=0,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        deepspeed=config(1) | scheduler,
    )
    ours, data = LearningRateLoggingCallback([]), [{"x": 0}] * 24
    transformers.Trainer(Model(LOGGED), arguments, train_dataset=data, callbacks=[ours]).train()
    assert [(it.code, it.cause) for it in ours.findings] == [("overridden", "deepspeed")] * expected
    peak = max(values(lrlog.read(ours.journal)))
    assert peak == close_to(1e-3 if kind == "WarmupDecayLR" else 1e-5)
    print("checked:", *ours.findings, flush=True)


def forget_accelerate():
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"


every = list(itertools.product(range(4), (LOGGED, DRIVEN)))
if sys.argv[1] == "alone":
    for stage, situation in every:
        weights = [with_engine(stage, situation, place) for place in ("first", "wrapper")]
        assert situation is DRIVEN or weights == [with_engine(stage, situation, None)] * 2
    for stage in (1, 2):
        with_muon(stage)
    for case in every:
        with_accelerate(*case)
elif sys.argv[1] == "lightning":
    for case in itertools.product((1, 3), (LOGGED, DRIVEN)):
        with_lightning(*case)
elif sys.argv[1] == "trainer":
    for case in every:
        with_trainer(*case)
    with_its_scheduler("cosine", True, warmup_max_lr="auto", warmup_num_steps="auto")
    with_its_scheduler("linear", False, warmup_num_steps="auto")
    with_its_scheduler("linear", True, "WarmupDecayLR", warmup_num_steps=4, total_num_steps="auto")
    with_its_scheduler("constant_with_warmup", False, warmup_max_lr="auto", warmup_num_steps="auto")
    with_its_scheduler("cosine", False)
else:
    for stage in (2, 3):
        with_engine(stage, DRIVEN, "wrapper")
