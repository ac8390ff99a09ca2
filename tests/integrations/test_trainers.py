"""What is peculiar to Lightning and to the Hugging Face Trainer."""

import copy
import pickle
import sys
import types
from pathlib import Path

import lightning
import mlflow
import pytest
import pytorch_lightning
import torch
import transformers
import wandb

import lrlog
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from lrlog.schedules import Linear
from support import FIXTURES, lightning_training, pairs, steps, trainer_training, values, wait_until
from support.lightning_training import QUIET, module_for
from support.situations import RECIPE, SCHEDULE, Situation, applied
from support.torch_training import one_weight, update
from support.trackers import mlflow_pairs, tensorboard_pairs, wandb_rows
from support.trainer_training import StopAt, trainer_for

SMOOTH, CONSTANT = Situation("smooth", "smooth"), Situation("constant", "constant")


def moves(situation, ledger):
    return [
        (s, pytest.approx(r)) for s, (r, _) in enumerate(applied(situation, ledger.weights()[0]))
    ]


@pytest.mark.parametrize(
    "package", [lightning.pytorch, pytorch_lightning], ids=lambda p: p.__name__
)
def test_lightning_writes_to_the_trainers_own_runs(package, mlflow_store, warned):
    loggers = [
        package.loggers.TensorBoardLogger("tb"),
        package.loggers.MLFlowLogger(package.__name__, tracking_uri=mlflow.get_tracking_uri()),
        package.loggers.WandbLogger(project="test"),
    ]
    module, callbacks = module_for(SMOOTH, package), [for_lightning.LearningRateLoggingCallback()]
    package.Trainer(max_epochs=2, logger=loggers, callbacks=callbacks, **QUIET).fit(module)
    assert wandb.run is loggers[2].experiment
    wandb.finish()

    expected = moves(SMOOTH, module.ledger)
    assert tensorboard_pairs(loggers[0].log_dir, "lrlog/learning_rate") == expected
    assert pairs(lrlog.read(loggers[0].log_dir)) == expected
    assert mlflow_pairs(mlflow_store, loggers[1].run_id, "lrlog/learning_rate") == expected
    assert len(mlflow_store.search_runs([loggers[1].experiment_id])) == 1
    assert pairs(lrlog.read(loggers[2].experiment)) == expected
    assert len([row for row in wandb_rows(loggers[2].experiment) if "flat" in row]) == 2
    assert warned() == []


def test_lightning_counts_each_of_two_optimizers_on_its_own():
    class Pair(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False
            self.weights = torch.nn.ParameterList(torch.zeros(()) for _ in range(2))

        def configure_optimizers(self):
            return [torch.optim.SGD([weight], 9) for weight in self.weights]

        def training_step(self, batch, index):
            for optimizer, weight in list(zip(self.optimizers(), self.weights, strict=True))[
                : 1 + index % 2
            ]:
                optimizer.zero_grad()
                self.manual_backward(weight * 1)
                optimizer.step()

    sink, module = lrlog.MemorySink(), Pair()
    callback = for_lightning.LearningRateLoggingCallback(sink, schedule=Linear(1, 8))
    trainer = lightning.Trainer(max_epochs=1, logger=False, callbacks=[callback], **QUIET)
    trainer.fit(module, range(4))
    assert pairs(sink.points, "learning_rate/SGD-0") == [(s, 1 - s / 8) for s in range(4)]
    assert pairs(sink.points, "learning_rate/SGD-1") == [(0, 1), (1, 0.875)]
    assert [weight.item() for weight in module.weights] == [-3.25, -1.875]


@pytest.mark.parametrize("checkpoint", ["last.ckpt", None], ids=["without lrlog", "second fit"])
def test_lightning_goes_on_counting(checkpoint):
    sink, module = lrlog.MemorySink(), module_for(CONSTANT)
    callback = for_lightning.LearningRateLoggingCallback(sink, schedule=SCHEDULE, start_step=12)
    trainer = lightning.Trainer(
        max_epochs=1, logger=False, callbacks=[] if checkpoint else [callback], **QUIET
    )
    trainer.fit(module)
    trainer.save_checkpoint("last.ckpt")
    if checkpoint:
        trainer = lightning.Trainer(logger=False, callbacks=[callback], **QUIET)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, ckpt_path=checkpoint)
    assert pairs(sink.points) == moves(CONSTANT, module.ledger)[12:]
    assert values(sink.points) == [SCHEDULE(step) for step in range(12, 24)]


def test_lightning_delivers_everything_when_training_raises():
    class Crash(lightning.Callback):
        def on_train_batch_end(self, trainer, *arguments):
            if trainer.global_step == 5:
                raise RuntimeError("out of memory")

    sink = lrlog.MemorySink()
    callbacks = [for_lightning.LearningRateLoggingCallback(sink), Crash()]
    with pytest.raises(RuntimeError, match="out of memory"):
        lightning.Trainer(logger=False, callbacks=callbacks, **QUIET).fit(module_for(CONSTANT))
    assert steps(sink.points) == [0, 4]


@pytest.mark.parametrize("own_sinks", [False, True])
def test_the_trainer_writes_to_its_own_runs_without_a_clash(own_sinks, mlflow_store, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", "tb")
    sinks = [lrlog.TensorBoardSink("tb/lrlog"), lrlog.MLflowSink(), lrlog.WandbSink()]
    callback = for_trainer.LearningRateLoggingCallback(sinks if own_sinks else None)
    trainer = trainer_for(
        SMOOTH, [callback], report_to=["tensorboard", "mlflow", "wandb"], logging_steps=12
    )
    trainer.train()
    run, run_id = wandb.run, mlflow.last_active_run().info.run_id
    run.finish()

    expected = moves(SMOOTH, trainer.model)
    assert (
        (
            tensorboard_pairs("tb/lrlog")
            if own_sinks
            else tensorboard_pairs("tb", "lrlog/learning_rate")
        )
        == expected
        == pairs(lrlog.read(run))
    )
    assert mlflow_pairs(mlflow_store, run_id, "lrlog/learning_rate") == expected
    assert pairs(lrlog.read(f"mlflow:{run_id}")) == expected
    assert [step for step, _ in mlflow_pairs(mlflow_store, run_id)] == [12, 24, 36, 48]  # its own
    assert len(list(Path("wandb").glob("offline-run-*"))) == 1


def test_a_recipe_overrules_the_trainers_scheduler(warned):
    sink = lrlog.MemorySink(update_freq="batch")
    callback = for_trainer.LearningRateLoggingCallback(sink, schedule=RECIPE)
    trainer = trainer_for(CONSTANT, [callback], lr_scheduler_type="linear")
    trainer.train()
    assert pairs(sink.points) == moves(CONSTANT, trainer.model)
    assert values(sink.points) == list(map(RECIPE.schedule(12), range(48)))
    assert warned() == []


def test_the_trainer_resumes_a_checkpoint_made_without_lrlog_in_mid_epoch():
    trainer_for(SMOOTH, [StopAt(17)]).train()
    sink = lrlog.MemorySink()
    trainer = trainer_for(SMOOTH, [for_trainer.LearningRateLoggingCallback(sink)])
    trainer.train(resume_from_checkpoint="output/checkpoint-17")
    assert pairs(sink.points) == moves(SMOOTH, trainer.model)[17:]
    assert [point.epoch for point in sink.points] == [step // 12 for step in range(17, 48)]


def test_a_tiny_language_model_ends_with_the_same_weights_with_and_without_lrlog():
    def weights(callbacks):
        transformers.set_seed(0)
        config = transformers.GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=1, n_positions=4)
        model = transformers.GPT2LMHeadModel(config)
        data = [{"input_ids": [i, 2, 3], "labels": [i, 2, 3]} for i in range(8)]
        arguments = transformers.TrainingArguments(
            "output", max_steps=5, warmup_steps=2, report_to="none"
        )
        transformers.Trainer(model, arguments, train_dataset=data, callbacks=callbacks).train()
        return [weight.tolist() for weight in model.parameters()]

    callback = for_trainer.LearningRateLoggingCallback()
    assert weights([callback]) == weights([])
    assert (callback.step, set(callback.last)) == (5, {"learning_rate", "learning_rate/group1"})
    for file in Path("output").rglob("*.pt"):
        assert torch.serialization.get_unsafe_globals_in_checkpoint(file) == []


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_a_callback_can_be_copied_in_the_middle_of_training(duplicate, mlflow_store):
    class Copy(lightning.Callback):
        def on_train_epoch_end(self, *arguments):
            callback.flush()
            self.made = duplicate(callback)

    sinks = [lrlog.TensorBoardSink("tb"), lrlog.MLflowSink(), lrlog.WandbSink(project="test")]
    callback, copier = for_lightning.LearningRateLoggingCallback(sinks), Copy()
    for callbacks in (lambda: [callback, copier], lambda: [copier.made]):
        trainer = lightning.Trainer(max_epochs=1, logger=False, callbacks=callbacks(), **QUIET)
        trainer.fit(module_for(CONSTANT))
    assert (callback.step, copier.made.step) == (12, 12)
    assert len(list(Path("tb").iterdir())) == 2


@pytest.mark.parametrize("saved", ["at the end", "by a checkpoint callback", "in mid-epoch"])
@pytest.mark.parametrize("batches", [12, 6, 24])
def test_in_lightning_a_recipe_follows_the_epoch_when_the_batch_size_changes(batches, saved):
    recipe = lrlog.LearningRateFunctionModifier("linear", 0.1, 0, start_epoch=0, end_epoch=4)
    every = {"every_n_train_steps": 28} if saved == "in mid-epoch" else {"every_n_epochs": 2}
    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "saved", **every)
    sink, quiet = lrlog.MemorySink(), QUIET | {"logger": False, "enable_checkpointing": True}

    def fit(epochs, batches, checkpoint=None):
        module = module_for(Situation("long", "constant", accumulation=2))
        callbacks = [for_lightning.LearningRateLoggingCallback(sink, schedule=recipe), saver]
        trainer = lightning.Trainer(
            max_epochs=epochs, limit_train_batches=batches, callbacks=callbacks, **quiet
        )
        trainer.fit(module, ckpt_path=checkpoint)
        if saved == "at the end":
            trainer.save_checkpoint("saved.ckpt")
        return [-weight for weight in module.ledger.weights()[0] if weight]

    fit(3 if saved == "in mid-epoch" else 2, 12)
    rates, done = fit(4, batches, "saved.ckpt"), 4 * (saved == "in mid-epoch")
    expected = [0.1 * (1 - step / (4 * batches)) for step in range(2 * batches + done, 4 * batches)]
    assert rates[24 + done :] == pytest.approx(expected, rel=1e-5)
    assert values(lrlog.read(sink)) == pytest.approx(rates)


def test_lightnings_command_line_takes_the_options_and_a_schedule(monkeypatch):
    pytest.importorskip("jsonargparse")
    from lightning.pytorch.cli import LightningCLI

    Path("config.yaml").write_text("""
    trainer:
      max_epochs: 4
      logger: false
      callbacks:
        - class_path: lrlog.integrations.lightning.LearningRateLoggingCallback
          init_args:
            update_freq: 2
            on_change: shape
            journal: run.jsonl
            schedule: {lr_scheduler_type: cosine, learning_rate: 3e-4, warmup_ratio: 0.25}
    """)
    monkeypatch.setattr(sys, "argv", ["train.py"])

    def model() -> lightning.LightningModule:
        return module_for(CONSTANT)

    cli = LightningCLI(model, args=["fit", "--config=config.yaml"], save_config_callback=None)
    schedule = lrlog.schedules.Cosine(3e-4, 36).with_warmup(12)
    assert cli.model.ledger.weights()[0] == pytest.approx([-schedule(step) for step in range(48)])
    assert set(range(0, 48, 2)) <= set(steps(lrlog.read("run.jsonl")))


def test_progress_reaches_lightnings_bar_and_the_trainers_log():
    options = {"schedule": Linear(1, 64), "progress": True}
    callbacks = [for_lightning.LearningRateLoggingCallback(**options)]
    trainer = lightning.Trainer(max_epochs=1, logger=False, callbacks=callbacks, **QUIET)
    trainer.fit(module_for(CONSTANT))
    assert trainer.progress_bar_metrics == {"learning_rate": 1 - 11 / 64}
    trainer = trainer_for(
        CONSTANT, [for_trainer.LearningRateLoggingCallback(**options)], logging_steps=12
    )
    trainer.train()
    logged = [row["learning_rate"] for row in trainer.state.log_history[:4]]
    assert logged == [-weight for weight in trainer.model.weights()[0][11::12]]


def test_a_plateau_takes_over_after_the_warmup_in_both_trainers(warned):
    plateau = Situation("plateau", "plateau")
    options = {"schedule": lrlog.schedules.LinearWarmup(0.1, 4), "drive_until": 4}
    expected = pytest.approx([0, 0.025, 0.05, 0.075] + [0.1] * 20 + [0.05] * 12 + [0.025] * 12)
    for train in (lightning_training.train, trainer_training.train):
        assert [-weight for weight in train(plateau, lambda: options)[0]] == expected
    assert warned() == []


def test_a_plateau_has_no_plan_and_says_so_once(warned):
    lightning_training.train(
        Situation("plateau", "plateau"), lambda: {"plan": True, "checks": False}
    )
    assert ["plan cannot be known" in warning for warning in warned()] == [True]


def test_a_plan_uses_none_of_trainings_random_numbers(warned):
    def rates(plan):
        torch.manual_seed(0)
        weight, optimizer = one_weight()
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: torch.rand(()).item())
        with lrlog.attach(optimizer, plan=plan and scheduler, total_steps=5):
            return [(update(weight, optimizer), scheduler.step()) for _ in range(5)]

    assert rates(True) == rates(False)
    assert ["plan cannot be known" in warning for warning in warned()] == [True]


def test_a_plan_that_takes_long_is_finished_beside_training(monkeypatch):
    monkeypatch.setattr("lrlog.monitoring.planner._SECONDS_IF_ASKED", 0)
    weight, optimizer = one_weight()
    scheduler, sink = torch.optim.lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, 7), lrlog.MemorySink()
    with lrlog.attach(optimizer, sink, plan=scheduler, total_steps=30_000) as log:
        for _ in range(13):  # which show the pace
            update(weight, optimizer), scheduler.step()
        wait_until(lambda: log.flush() and sink.read_plan())
    planned = lrlog.read(sink, plan=True)
    assert 700 < len(planned) <= 1000 and (planned[-1].step, scheduler.last_epoch) == (29_999, 13)
    assert (min(values(planned)), max(values(planned))) == pytest.approx((0.01, 0.1))


def test_a_layer_wise_optimizer_is_left_out_by_a_callback_that_only_logs(warned):
    from transformers.trainer_pt_utils import LayerWiseDummyOptimizer

    def train(**options):
        trainer = trainer_for(CONSTANT, [for_trainer.LearningRateLoggingCallback(**options)])
        trainer.optimizer = LayerWiseDummyOptimizer()
        return trainer.train().global_step

    assert train() == 48 and not Path("lrlog_runs").exists()
    assert ["layer-wise" in warning for warning in warned()] == [True]
    with pytest.raises(TypeError, match="layer-wise"):
        train(schedule=0.1)


def test_an_optimizer_that_is_never_stepped_is_mentioned_within_the_first_steps(warned):
    class Note(transformers.TrainerCallback):
        def on_step_end(self, *arguments, **objects):
            counts.append(len(warned()))

    counts, trainer = [], trainer_for(CONSTANT, [for_trainer.LearningRateLoggingCallback(), Note()])
    trainer.optimizer.step = types.MethodType(lambda *arguments: None, trainer.optimizer)
    trainer.train()
    assert counts.index(1) == 4 and ["no update in the first 5" in it for it in warned()] == [True]


def test_pickled_callbacks_of_format_1_still_work():
    ours = pickle.loads((FIXTURES / "trainer-callbacks-v1.pickle").read_bytes())
    lightning.Trainer(max_epochs=1, logger=False, callbacks=ours[:1], **QUIET).fit(
        module_for(CONSTANT)
    )
    trainer_for(CONSTANT, ours[1:]).train()
    assert [values(lrlog.read(it.journal))[:3] for it in ours] == [[0, 0.025, 0.05]] * 2


def test_pickles_of_format_2_keep_their_options_and_what_was_resolved():
    saved = pickle.loads((FIXTURES / "trainer-callbacks-v2.pickle").read_bytes())
    assert list(map(saved["resolved"], range(8))) == [0, 0.25, *[0.5] * 5, 0.25]
    assert list(map(saved["schedule"].resolve(8), range(8))) == [0, 0.25, 0.5, 0.5, *[0.25] * 4]
    first, second = saved["callbacks"]
    lightning.Trainer(max_epochs=4, logger=False, callbacks=[first], **QUIET).fit(
        module_for(CONSTANT)
    )
    trainer_for(CONSTANT, [second]).train()
    for callback in (first, second):
        assert steps(lrlog.read(callback.journal))[:10] == [0, 5, 10, 11, 12, 15, 20, 23, 24, 25]
