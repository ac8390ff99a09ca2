"""Under Lightning and the Trainer, the run's length is an estimate that gets revised."""

import itertools
import math

import lightning
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import GradientAccumulationScheduler, LambdaCallback
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from lrlog.schedules import Cosine, Linear, LinearWarmup, Piecewise
from support import close_to, codes, pairs, steps, values
from support.lightning_training import QUIET
from support.situations import Situation
from support.trackers import tensorboard_pairs
from support.trainer_training import StopAt, trainer_for

CONSTANT = Situation("constant", "constant")  # 4 epochs of 12 updates


class Module(lightning.LightningModule):
    """Notes how far each update moved its weight, and in which epoch."""

    def __init__(self, batches=lambda epoch: 40, updates=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))
        self.batches, self.updates, self.automatic_optimization = batches, updates, not updates
        self.moves, self.epochs = [], []

    def train_dataloader(self):
        return DataLoader(range(self.batches(self.current_epoch)))

    def configure_optimizers(self):
        def note(*arguments):
            self.moves.append(-self.weight.item()), self.epochs.append(self.current_epoch)
            self.weight.data.zero_()

        (optimizer := torch.optim.SGD([self.weight], 9)).register_step_post_hook(note)
        return optimizer

    def training_step(self, batch, index):
        for _ in range(self.updates(index) if self.updates else 0):
            self.weight.grad = torch.ones_like(self.weight)
            self.optimizers().step()
        return self.weight * 1


def fit(module, schedule, callbacks=(), checkpoint=None, options=(), **arguments):
    sink = lrlog.MemorySink(update_freq="batch")
    ours = for_lightning.LearningRateLoggingCallback(sink, schedule=schedule, **dict(options))
    trainer = lightning.Trainer(
        **{"max_epochs": 4, "logger": False} | QUIET | arguments,
        callbacks=[ours, *callbacks],
        reload_dataloaders_every_n_epochs=1,
    )
    trainer.fit(module, ckpt_path=checkpoint)
    assert values(sink.points) == close_to(module.moves)
    return sink


CHANGES = {
    "accumulation": lambda: (Module(), [GradientAccumulationScheduler({0: 1, 2: 4})]),
    "a loader that grows": lambda: (Module(lambda epoch: 20 * (epoch + 1)), []),
    "a loader that shrinks": lambda: (Module(lambda epoch: 80 // (epoch + 1)), []),
    "every fourth batch": lambda: (Module(updates=lambda index: index % 4 == 3), []),
    "every fourth, from the first": lambda: (Module(updates=lambda index: index % 4 == 0), []),
    "at an uneven pace": lambda: (Module(updates=lambda index: index % 7 in (2, 3)), []),
    "three updates a batch": lambda: (Module(updates=lambda index: 3), []),
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


@each_change
@pytest.mark.parametrize("limit", [{}, {"max_epochs": -1, "max_steps": 100}], ids=str)
def test_a_schedule_that_fits_the_run_falls_smoothly_and_ends_with_it(change, limit, warned):
    module, callbacks = change()
    sink = fit(module, Linear(1), callbacks, **limit)
    falls = [a - b for a, b in itertools.pairwise([*module.moves, 0])]
    assert module.moves[0] == 1 and 0 < min(falls) <= max(falls) < 0.07
    assert (warned(), lrlog.check(sink)) == ([], [])
    assert list(sink.read_settings())[-1]["total_steps"] - len(module.moves) in (0, 1)


@each_change
def test_a_warmup_in_updates_keeps_its_length(change):
    module, callbacks = change()
    fit(module, Cosine(1).with_warmup(10), callbacks)
    assert module.moves[:11] == close_to([step / 10 for step in range(11)])
    assert module.moves[-1] < 0.01


@pytest.mark.parametrize("change", [it for it in CHANGES if "uneven" not in it])
@pytest.mark.parametrize(
    "schedule",
    [
        Piecewise(["3 epochs"], [1, 0.5]),
        [lrlog.SetLearningRateModifier(1), lrlog.SetLearningRateModifier(0.5, start_epoch=3)],
    ],
    ids=["schedule", "recipe"],
)
def test_a_drop_in_epochs_lands_on_its_epoch(schedule, change):
    module, callbacks = CHANGES[change]()
    fit(module, schedule, callbacks)
    assert module.moves == [1 if epoch < 3 else 0.5 for epoch in module.epochs]


def test_a_resolved_schedule_and_a_length_that_was_given_stay_as_they_are():
    for schedule, options in ((Linear(1, 400), {}), (Linear(1), {"total_steps": 400})):
        module, callbacks = CHANGES["accumulation"]()
        fit(module, schedule, callbacks, options=options)
        assert module.moves == close_to([1 - step / 400 for step in range(100)])


def test_driving_ends_when_a_stretched_warmup_has_reached_its_peak():
    module = Module(lambda epoch: 20 * (epoch + 1))
    halve = LambdaCallback(
        on_train_epoch_start=lambda trainer, _: (
            trainer.current_epoch == 3 and trainer.optimizers[0].param_groups[0].update(lr=0.5)
        )
    )
    fit(module, LinearWarmup(1, "50%"), [halve], options={"drive_until": "50%"})
    assert max(module.moves) == 1 and module.moves[120:] == [0.5] * 80


@pytest.mark.parametrize("limit", [{}, {"max_epochs": -1, "max_steps": 100}], ids=str)
def test_a_resume_after_a_revision_goes_on_as_the_unbroken_run_did(limit, warned):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "saved", every_n_train_steps=93)
    (whole, callbacks), (resumed, others) = CHANGES["accumulation"](), CHANGES["accumulation"]()
    fit(whole, Linear(1), [*callbacks, saver], enable_checkpointing=True, **limit)
    fit(resumed, Linear(1), others, "saved.ckpt", **limit)
    assert resumed.moves[0] == close_to(whole.moves[93]) and 0 < resumed.moves[-1] < 0.03
    assert warned() == []


@pytest.mark.parametrize("hook", ["on_train_epoch_start", "on_train_batch_start"])
@pytest.mark.parametrize("schedule", [None, Linear(1), Linear(1, 160)], ids=repr)
def test_an_optimizer_that_is_replaced_in_mid_fit_is_logged_and_driven(schedule, hook, warned):
    def replace(trainer, *arguments):
        if trainer.global_step == 80:
            trainer.strategy.setup_optimizers(trainer)

    sink = fit(module := Module(), schedule, [LambdaCallback(**{hook: replace})])
    assert steps(sink.points) == list(range(160))
    assert module.moves == close_to([1 - step / 160 if schedule else 9 for step in range(160)])
    assert ["A new optimizer" in it for it in warned()] == [True] * (schedule == Linear(1))


def test_a_models_second_optimizer_keeps_its_place_on_the_axis_across_a_resume():
    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "saved", every_n_train_steps=100)
    fit(module := Module(), Linear(1, 200), max_epochs=1)
    module.moves.clear()
    whole = fit(module, Linear(1, 200), [saver], enable_checkpointing=True)
    resumed = fit(Module(), Linear(1, 200), checkpoint="saved.ckpt")
    assert pairs(resumed.points) == pairs(whole.points)[100:]
    assert pairs(resumed.points)[0] == (140, 0.5)


def moves(trainer):
    return [-weight for weight in trainer.model.weights()[0]]


def test_the_trainers_retry_with_a_smaller_batch_gets_a_whole_schedule(warned):
    class Full(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **objects):
            if state.global_step == 15 and not hasattr(self, "has_raised"):
                self.has_raised = True
                raise RuntimeError("CUDA out of memory.")

    sink, schedule = lrlog.MemorySink(), Linear(0.36).with_warmup("10%")
    callbacks = [for_trainer.LearningRateLoggingCallback(sink, schedule=schedule), Full()]
    arguments = {"auto_find_batch_size": True, "per_device_train_batch_size": 2, "max_steps": 40}
    trainer = trainer_for(Situation("long", "constant", accumulation=2), callbacks, **arguments)
    trainer.args.gradient_accumulation_steps = 1
    trainer.train()
    whole = [0, 0.09, 0.18, 0.27, *(step / 100 for step in range(36, 0, -1))]
    assert moves(trainer)[:55] == close_to(whole[:15] + whole) == values(sink.points)
    assert warned() == []


@pytest.mark.parametrize("kind", ["constant", "cosine"])
def test_the_trainers_own_chart_shows_the_driven_rate(kind, warned):
    ours = for_trainer.LearningRateLoggingCallback([], schedule=Linear(0.48))
    theirs = transformers.integrations.TensorBoardCallback(SummaryWriter("tb"))
    trainer = trainer_for(CONSTANT, [theirs, ours], lr_scheduler_type=kind, logging_steps=5)
    trainer.train()
    assert moves(trainer) == close_to([step / 100 for step in range(48, 0, -1)])
    shown = tensorboard_pairs("tb", "train/learning_rate")
    assert shown == [(step, close_to(moves(trainer)[step - 1])) for step in range(5, 48, 5)]
    assert warned() == []


def test_a_callback_that_sets_the_rate_is_still_a_second_owner_under_the_trainer(warned):
    class Owner(transformers.TrainerCallback):
        def on_step_begin(self, *arguments, optimizer, **objects):
            optimizer.param_groups[0]["lr"] = 9

    trainer_for(CONSTANT, [for_trainer.LearningRateLoggingCallback(schedule=0.5), Owner()]).train()
    assert ["two owners" in warning for warning in warned()] == [True]


def test_the_trainers_scheduler_takes_over_after_drive_until_and_without_lrlog(warned):
    options = {"schedule": LinearWarmup(0.1, 4), "drive_until": 4}
    callbacks = [for_trainer.LearningRateLoggingCallback(**options)]
    (trainer := trainer_for(CONSTANT, callbacks, lr_scheduler_type="linear")).train()
    theirs = [0.1 * (1 - step / 48) for step in range(48)]
    assert moves(trainer) == close_to([0, 0.025, 0.05, 0.075, 0.1, *theirs[5:]])

    callbacks = [for_trainer.LearningRateLoggingCallback(schedule=0.5), StopAt(20)]
    trainer_for(CONSTANT, callbacks, lr_scheduler_type="linear").train()
    trainer = trainer_for(CONSTANT, [], lr_scheduler_type="linear")
    trainer.train(resume_from_checkpoint="output/checkpoint-20")
    assert moves(trainer)[21:] == close_to(theirs[21:]) and warned() == []


def test_a_second_train_with_the_trainers_own_scheduler_gets_no_finding(warned):
    ours = for_trainer.LearningRateLoggingCallback()
    trainer = trainer_for(Situation("long", "constant", accumulation=2), [ours], max_steps=40)
    trainer.args.gradient_accumulation_steps, trainer.args.lr_scheduler_type = 1, "cosine"
    trainer.train(), trainer.train()
    assert (ours.step, codes(warned())) == (80, [])
    assert moves(trainer)[40:80] == close_to(
        [0.05 * (1 + math.cos(math.pi * step / 40)) for step in range(40)]
    )


def test_an_optimizer_that_is_replaced_behind_the_trainers_back_is_mentioned(warned):
    class Replace(transformers.TrainerCallback):
        def on_epoch_end(self, *arguments, **objects):
            trainer.optimizer = torch.optim.SGD(trainer.model.parameters(), 0.5)

    (
        trainer := trainer_for(CONSTANT, [for_trainer.LearningRateLoggingCallback(), Replace()])
    ).train()
    assert ["no update in the last 5 steps" in warning for warning in warned()] == [True]
