"""An error within lrlog costs one warning, and never the run. Keras and optax have their own."""

import contextlib
import copy
import logging
import subprocess
import sys

import lightning
import numpy as np
import pytest
import torch

import lrlog
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from lrlog.schedules import Linear
from support import faults, python
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.torch_training import every_update, one_weight, update
from support.trainer_training import trainer_for

SMOOTH = Situation("smooth", "smooth")


@pytest.fixture(autouse=True)
def _as_for_users(monkeypatch):
    monkeypatch.delenv("LRLOG_DEBUG")


def torch_loop(tracing, is_logged=True):
    weight, optimizer = one_weight(kind=torch.optim.Adam)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    log = lrlog.attach(optimizer, lrlog.MemorySink(), plan=scheduler) if is_logged else None
    with tracing:
        for step in range(4):
            update(weight, optimizer)
            scheduler.step()
            if step == 1:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        if log:
            log.end_epoch()
            log.flush()
            log.close()
    if log:
        log.close()
    return weight.item()


def numpy_loop(tracing, is_logged=True):
    weight, optimizer = np.zeros(1), lrlog.optimizers.SGD(0.1)
    with lrlog.attach(optimizer, []) if is_logged else contextlib.nullcontext(), tracing:
        for step in range(3):
            optimizer.apply(step // 2, np.ones(1), weight, "weight", step)
    return weight.item()


def lightning_fit(tracing, is_logged=True):
    callbacks = [for_lightning.LearningRateLoggingCallback([])] if is_logged else []
    trainer = lightning.Trainer(max_steps=3, logger=False, callbacks=callbacks, **QUIET)
    module = module_for(SMOOTH)
    with tracing:
        trainer.fit(module)
    return module.ledger.weights()


def trainer_fit(tracing, is_logged=True):
    callbacks = [for_trainer.LearningRateLoggingCallback([], progress=True)] if is_logged else []
    trainer = trainer_for(SMOOTH, callbacks, max_steps=3, logging_steps=1)
    with tracing:
        trainer.train()
    return trainer.model.weights()


def watched_loop(tracing, is_logged=True):
    from torch.utils.tensorboard import SummaryWriter

    weight, optimizer = one_weight()
    with lrlog.autolog() if is_logged else contextlib.nullcontext(), tracing:
        SummaryWriter("tb").close()
        update(weight, optimizer, 11)
    return weight.item()


def calls_below_entries(train):
    calls = []
    train(faults.tracing(calls.append))
    return list(dict.fromkeys(calls))


class Collected(logging.Handler):
    def __init__(self):
        super().__init__()
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


@pytest.fixture
def messages():
    logging.getLogger("lrlog").addHandler(handler := Collected())
    yield handler.messages
    logging.getLogger("lrlog").removeHandler(handler)


@pytest.mark.parametrize(
    ("train", "entries"),
    [
        (torch_loop, {"_after_step", "_after_save", "_before_load", "_after_load", "close"}),
        (numpy_loop, {"apply"}),
        (lightning_fit, {"on_train_start", "before_step", "on_train_epoch_end", "on_train_end"}),
        (trainer_fit, {"on_train_begin", "on_step_end", "on_log", "on_epoch_end", "on_train_end"}),
        (watched_loop, {"wrapper", "before_step", "_after_step"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_an_error_at_any_entry_leaves_the_same_weights_and_one_warning(train, entries, messages):
    expected = train(contextlib.nullcontext(), is_logged=False)
    train(contextlib.nullcontext())  # So that all is imported.
    calls = [call for call in calls_below_entries(train) if not faults.leads_to_guard(call)]
    assert entries <= {entry for entry, *_ in calls}
    if train in (lightning_fit, trainer_fit):  # Their fits are slow, and the rest is torch's.
        calls = [call for call in calls if call[1] == 1 or call[3] in faults.INSIDE_GUARD]
    warned_of = set()
    for call in calls:
        messages.clear()
        assert train(faults.failing_at(call)) == expected, call
        errors = [message for message in messages if "within lrlog" in message]
        assert len(errors) <= 1, (call, errors)
        if errors:
            warned_of.add(call[0])
    assert entries <= warned_of


def test_after_an_error_in_counting_nothing_more_is_logged(monkeypatch, warned):
    weight, optimizer = one_weight()
    sink, log = every_update(optimizer)
    with log:
        update(weight, optimizer, 2)
        with monkeypatch.context() as patch:
            patch.setattr("lrlog.integrations.torch.devices.is_capturing", lambda: 1 / 0)
            update(weight, optimizer)
        update(weight, optimizer, 2)
    assert len(sink.points) == 2 and ["not logged from here on" in it for it in warned()] == [True]


def test_under_a_schedule_an_error_in_logging_leaves_the_rate_right(monkeypatch, warned):
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, [], schedule=Linear(1, 4)):
        monkeypatch.setattr("lrlog.rule.Rule.offer", lambda *arguments: 1 / 0)
        assert update(weight, optimizer, 4) == [1, 0.75, 0.5, 0.25]
    assert len(warned()) == 1


@pytest.mark.parametrize("through", ["attach", "Lightning", "the Trainer"])
def test_a_failure_to_set_the_rate_stops_the_run(through):
    options = {"schedule": lambda step: 1 / (2 - step), "sinks": []}
    with pytest.raises(ZeroDivisionError):
        if through == "attach":
            weight, optimizer = one_weight()
            with lrlog.attach(optimizer, **options):
                update(weight, optimizer, 4)
        elif through == "Lightning":
            callbacks = [for_lightning.LearningRateLoggingCallback(**options)]
            trainer = lightning.Trainer(max_steps=4, logger=False, callbacks=callbacks, **QUIET)
            trainer.fit(module_for(SMOOTH))
        else:
            trainer_for(SMOOTH, [for_trainer.LearningRateLoggingCallback(**options)]).train()


def test_a_mistake_in_the_arguments_and_a_finding_pass_the_guard():
    callback = for_trainer.LearningRateLoggingCallback([], extras=["layer_rates"])
    with pytest.raises(ValueError, match="LARS"):
        trainer_for(SMOOTH, [callback]).train()
    weight, optimizer = one_weight()
    optimizer.param_groups[0]["lr"] = -1.0
    with pytest.raises(lrlog.ScheduleError), lrlog.attach(optimizer, [], checks="raise"):
        update(weight, optimizer, 30)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_the_guard_catches_no_request_to_stop(error):
    def stop(optimizer, group):
        raise error

    weight, optimizer = one_weight()
    with pytest.raises(error), lrlog.attach(optimizer, [], rate_reader=stop):
        update(weight, optimizer)


def test_the_error_of_a_wrapped_call_is_the_scripts():
    from torch.utils.tensorboard import SummaryWriter

    with lrlog.autolog(), pytest.raises(TypeError, match="no_such_argument"):
        SummaryWriter(no_such_argument=1)


WARN = "import lrlog; lrlog.Recorder([], journal=False).record(0, float('nan'))"


@pytest.mark.parametrize(
    ("setup", "is_seen"),
    [
        ("", True),
        ("import mlflow.pytorch", True),
        ("import logging; logging.basicConfig(level='ERROR', format='%(message)s')", True),
        ("import logging; logging.getLogger('lrlog').setLevel('ERROR')", False),
    ],
)
def test_a_warning_is_seen_unless_the_user_silences_lrlog(setup, is_seen):
    assert ("lrlog: learning_rate is NaN" in python(f"{setup}\n{WARN}").stderr) == is_seen


def test_a_warning_starts_at_the_beginning_of_a_line_under_a_progress_bar():
    source = f"import tqdm\nfor _ in tqdm.trange(1):\n    {WARN}"
    printed = subprocess.run([sys.executable, "-c", source], capture_output=True, check=True).stderr
    assert b"\rlrlog: learning_rate is NaN" in printed
