"""Diagnosis harms no run, needs no private name, and never stops checking in silence."""

import copy
import gc
import pickle
import sys
import threading
import types
import warnings

import pytest
import torch
from torch.optim import lr_scheduler as torchs

import lrlog
from lrlog.analysis.evidence import Evidence, Ignored
from lrlog.integrations.diagnosis import _compat, forecast
from lrlog.integrations.diagnosis.schedulers import alive, is_pure, search_for
from lrlog.integrations.torch import devices
from lrlog.loading.finding import find_one
from support import codes, wait_until
from support.healthy import PATHS, optimizer_on, step_or_skip, taking

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")


def train(optimizer, scheduler, updates, every=1, **options):
    with lrlog.attach(optimizer, [], **options) as log:
        for step in range(updates):
            step_or_skip(optimizer, False)
            if scheduler and step % every == every - 1:
                scheduler.step()
    return log


def told(log):
    return [(finding.code, finding.cause) for finding in log.findings]


def not_checked(log):
    return find_one(log.journal).evidence.not_checked


def sequence(optimizer, length=90, **arguments):
    parts = [
        torchs.LinearLR(optimizer, 0.1, total_iters=10),
        torchs.CosineAnnealingLR(optimizer, length),
    ]
    return torchs.SequentialLR(optimizer, parts, [10], **arguments)


@pytest.fixture
def searches(monkeypatch):
    made, search = [], _compat.instances_of
    monkeypatch.setattr(_compat, "instances_of", lambda kinds: made.append(1) or search(kinds))
    return made


def test_the_search_spares_a_thread_that_is_building_a_tuple(monkeypatch):
    """The thread goes on just when the search has its result, as torch's pin-memory thread may."""
    is_midway, may_go_on, built = threading.Event(), threading.Event(), []

    def items():
        yield []
        is_midway.set()
        may_go_on.wait()
        yield from ([] for _ in range(100))

    def letting_it_go_on(search):
        def searching(*arguments):
            found = search(*arguments)
            may_go_on.set()
            thread.join()
            return found

        return searching

    for name in ("get_objects", "get_referrers"):
        monkeypatch.setattr(gc, name, letting_it_go_on(getattr(gc, name)))
    thread = threading.Thread(target=lambda: built.append(tuple(items())), daemon=True)
    thread.start()
    is_midway.wait()
    optimizer = optimizer_on("plain")
    log = train(optimizer, torchs.PolynomialLR(optimizer, 20), 15, total_steps=100)
    assert [len(item) for item in built] == [101] and told(log) == [("zero", "too-short")]


def test_only_top_level_schedulers_are_found_and_the_search_is_made_once(searches):
    def schedulers_of(optimizer):
        return alive(search_for(optimizer).schedulers)

    optimizer, other = optimizer_on("plain"), optimizer_on("plain")
    scheduler, others = sequence(optimizer), torchs.StepLR(other, 3)
    assert schedulers_of(optimizer) == [scheduler]
    train(optimizer, None, 400, total_steps=400, steps_per_epoch=10)
    assert len(searches) == 1 and schedulers_of(optimizer) == [scheduler]
    assert schedulers_of(other) == [others]
    del scheduler
    assert schedulers_of(optimizer) == []


def test_a_second_logger_finds_the_scheduler_of_a_second_phase():
    optimizer = optimizer_on("plain")
    train(optimizer, None, 5)
    log = train(optimizer, torchs.PolynomialLR(optimizer, 20), 15, total_steps=100)
    assert told(log) == [("zero", "too-short")]


def test_quiet_updates_neither_search_nor_copy(searches, monkeypatch):
    monkeypatch.setattr(forecast.Forecast, "__init__", lambda *arguments: searches.append(2))
    optimizer = optimizer_on("plain")
    with taking("quiet"):
        train(optimizer, torchs.StepLR(optimizer, 3), 9, total_steps=100)
    assert searches == []


def test_looking_ahead_copies_no_large_tensor_of_a_group():
    class Uncopied(torch.Tensor):
        def clone(self):
            raise AssertionError

    optimizer = optimizer_on("plain")
    large = torch.zeros(100).as_subclass(Uncopied)
    optimizer.param_groups[0].update(ema=large, buffers=[{"first": large}])
    log = train(optimizer, torchs.PolynomialLR(optimizer, 20), 15, total_steps=100)
    assert told(log) == [("zero", "too-short")]


def test_stepping_the_copies_gives_no_warning_and_leaves_the_filters_alone(monkeypatch):
    optimizer = optimizer_on("plain")
    scheduler = torchs.ChainedScheduler([torchs.CosineAnnealingLR(optimizer, 10)])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with monkeypatch.context() as patch:
            patch.setattr(warnings, "catch_warnings", None)
            rates = forecast.Forecast([scheduler], optimizer.param_groups).move_to([5])
    assert rates == [pytest.approx(0.05)] and scheduler.get_last_lr() == [0.1]


def test_rates_on_a_device_are_read_only_at_the_first_update(monkeypatch):
    """After that, only the probe's copies are read, and they are on the host."""
    reads = []

    class OnDevice(torch.Tensor):
        def item(self):
            reads.append(len(done))
            return super().item()

        __float__ = item

    def to_host(tensor, stream):
        return tensor.as_subclass(torch.Tensor).clone()

    monkeypatch.setattr(devices, "_copy", to_host)
    optimizer, done = optimizer_on("plain"), []
    optimizer.param_groups[0]["params"][0].grad = None
    optimizer.param_groups[0]["lr"] = torch.tensor(0.1).as_subclass(OnDevice)
    scheduler = torchs.CosineAnnealingLR(optimizer, 400)
    with taking("tensor"), lrlog.attach(optimizer, [], total_steps=400, steps_per_epoch=20) as log:
        for step in range(100):
            optimizer.step()
            done.append(step)
        assert set(reads) == {0}
    assert told(log) == [("idle", "not-stepped")] and scheduler.last_epoch == 0


# Without private names.


class Renamed:
    """Gives a scheduler's private name the fate of one that torch has renamed."""

    def __init__(self, monkeypatch, name):
        def lookup(target, attribute, *default):
            return getattr(
                target, f"{attribute}_gone" if attribute == name else attribute, *default
            )

        monkeypatch.setattr(_compat, "getattr", lookup, raising=False)


@pytest.mark.parametrize("name", ["_schedulers", "_milestones", "_get_closed_form_lr"])
@pytest.mark.parametrize(("length", "expected"), [(90, []), (20, ["rebound"])])
def test_without_a_private_name_of_torch_the_same_is_found(name, length, expected, monkeypatch):
    Renamed(monkeypatch, name)
    optimizer = optimizer_on("plain")
    log = train(optimizer, sequence(optimizer, length), 100, total_steps=100)
    assert [finding.code for finding in log.findings] == expected


@pytest.mark.parametrize("name", ["_schedulers", "_scale_fn_custom"])
def test_without_a_private_name_what_might_hold_the_users_code_is_not_called(name, monkeypatch):
    optimizer = optimizer_on("plain")
    cyclic = torchs.CyclicLR(optimizer, 0.01, 0.1, cycle_momentum=False)
    chain = torchs.ChainedScheduler([cyclic])
    assert is_pure(chain)
    Renamed(monkeypatch, name)
    assert not is_pure(chain)


def test_without_torchs_marks_on_an_optimizer_nothing_fails(monkeypatch):
    optimizer = optimizer_on("plain")
    scheduler = torchs.ChainedScheduler([torchs.ConstantLR(optimizer, 0.5)])
    assert _compat.has_had_scheduler(optimizer)
    monkeypatch.setattr(_compat, "_STEP_MARKS", ("_renamed",))
    assert not _compat.has_had_scheduler(optimizer)
    with pytest.warns(UserWarning, match="overridden"):
        assert forecast.Forecast([scheduler], optimizer.param_groups).move_to([10]) == [0.1]


def test_without_accelerates_shared_state_only_the_reason_is_missing(monkeypatch):
    state = types.SimpleNamespace(PartialState=object, GradientState=object)
    monkeypatch.setitem(sys.modules, "accelerate.state", state)
    optimizer = optimizer_on("plain")
    scheduler = torchs.PolynomialLR(optimizer, 100)
    twice = types.SimpleNamespace(step=lambda: (scheduler.step(), scheduler.step()))
    (finding,) = train(optimizer, twice, 15, total_steps=100).findings
    assert "is stepped 2 times per update. Step it only once" in finding.message


# Resumes.


def resume(path, make, stop, load_scheduler=True, second_rate=0.1, remake=None):
    with taking(path):
        optimizer = optimizer_on(path)
        scheduler = make(optimizer)
        with lrlog.attach(optimizer, [], total_steps=200):
            for _ in range(stop):
                step_or_skip(optimizer, False)
                scheduler.step()
            saved = copy.deepcopy([optimizer.state_dict(), scheduler.state_dict()])
        optimizer = optimizer_on(path)
        optimizer.defaults["lr"] = second_rate
        scheduler = None if remake else make(optimizer)
        optimizer.load_state_dict(saved[0])
        if remake:
            scheduler = remake(optimizer)
        elif load_scheduler:
            scheduler.load_state_dict(saved[1])
        return train(optimizer, scheduler, 25, total_steps=200)


def warmup(optimizer, total=200):
    import transformers

    return transformers.get_linear_schedule_with_warmup(optimizer, 10, total)


@pytest.mark.parametrize("path", PATHS)
def test_each_path_gives_the_same_findings_on_a_resume(path):
    def long_sequence(optimizer, **arguments):
        return sequence(optimizer, 190, **arguments)

    assert told(resume(path, warmup, 3)) == []
    assert told(resume(path, lambda optimizer: torchs.StepLR(optimizer, 61), 60)) == []
    assert told(resume(path, warmup, 60, load_scheduler=False)) == [("jump", "not-restored")]
    assert told(resume(path, warmup, 60, second_rate=0.01)) == [("overridden", "checkpoint")]
    assert told(resume(path, long_sequence, 100)) == []
    rebuilt = resume(path, long_sequence, 100, remake=lambda new: long_sequence(new, last_epoch=99))
    assert told(rebuilt) == [("jump", "not-restored")]
    assert "without last_epoch" in rebuilt.findings[0].message
    lengths = iter([100, 200])
    stretched = resume(path, lambda optimizer: warmup(optimizer, next(lengths)), 60)
    assert told(stretched) == [("jump", None)]


# Skipped updates.


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("skipped", [(0, 1, 3), (*range(15), 20)])
@pytest.mark.parametrize(("length", "expected"), [(400, []), (100, ["Set total_iters=400."])])
def test_looking_ahead_goes_on_beside_a_loss_scale(length, expected, skipped, is_fused):
    weight = torch.nn.Parameter(torch.zeros(1))
    optimizer = torch.optim.SGD([weight], 0.1, fused=is_fused or None)
    scheduler, scaler = torchs.PolynomialLR(optimizer, length), torch.amp.GradScaler("cpu")
    with taking("fused"), lrlog.attach(optimizer, [], total_steps=400) as log:
        for batch in range(35):
            scaler.scale(weight.sum() * (torch.inf if batch in skipped else 1)).backward()
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad(), scheduler.step()
    assert [finding.message[-20:] for finding in log.findings] == expected
    assert not_checked(log) is None


# What cannot be checked ahead.


def test_a_frozen_scheduler_gets_a_notice_whose_advice_works(warned):
    for is_named in (False, True):
        optimizer = optimizer_on("plain")
        scheduler = torchs.PolynomialLR(optimizer, 50)
        gc.freeze()
        log = train(optimizer, scheduler, 20, total_steps=100, plan=is_named and scheduler)
        assert told(log) == ([("zero", "too-short")] if is_named else [])
        assert bool(not_checked(log)) != is_named
    notice, finding = warned()
    assert "gc.freeze()" in notice and "plan=scheduler" in notice and codes([finding]) == ["zero"]


@pytest.mark.parametrize(
    ("make", "every", "total", "advice", "option"),
    [
        (lambda new: torchs.LambdaLR(new, lambda n: 1 - n / 200), 1, 400, "plan=True", True),
        (lambda new: torchs.PolynomialLR(new, 10), 20, 400, "steps_per_epoch=", 20),
        (
            lambda new: torchs.ChainedScheduler([torchs.PolynomialLR(new, 200)]),
            1,
            20_200,
            "plan=True",
            True,
        ),
    ],
)
def test_a_notice_names_what_to_pass_and_that_works(make, every, total, advice, option, warned):
    optimizer = optimizer_on("plain")
    log = train(optimizer, make(optimizer), 70, every, total_steps=total)
    (notice,) = warned()
    assert advice in notice and not_checked(log) in notice and log.findings == []

    optimizer = optimizer_on("plain")
    options = {advice.partition("=")[0]: option, "total_steps": total, "checks": "raise"}
    with pytest.raises(lrlog.ScheduleError):
        train(optimizer, make(optimizer), 70, every, **options)


def test_a_plain_loop_gets_no_notice_but_the_reason_is_recorded(warned):
    optimizer = optimizer_on("plain")
    assert not_checked(train(optimizer, None, 30, total_steps=30)) is None
    optimizer = optimizer_on("plain")
    log = train(optimizer, torchs.CosineAnnealingLR(optimizer, 30), 30)
    assert not_checked(log) == "the run's length is not known"

    optimizer = optimizer_on("plain")
    scheduler = torchs.CosineAnnealingLR(optimizer, 30)
    halving = types.SimpleNamespace(
        step=lambda: (scheduler.step(), optimizer.param_groups[0].update(lr=0.05))
    )
    log = train(optimizer, halving, 15, total_steps=30)
    assert not_checked(log) == "something besides the scheduler sets the rate"
    assert warned() == []


def test_check_advises_lrlog_run_only_where_that_would_record_more(capsys):
    from lrlog.cli.check import check

    with lrlog.Recorder(journal="recorded.jsonl") as log:
        log.record(0, 0.1)
    train(optimizer_on("plain"), None, 5, journal="watched.jsonl")
    for name, is_advised in (("recorded.jsonl", True), ("watched.jsonl", False)):
        check(name, (), None, as_json=False)
        assert ("lrlog run" in capsys.readouterr().err) == is_advised


# Timing.


@pytest.mark.parametrize(
    ("make", "every", "total"),
    [
        (lambda new: torchs.CosineAnnealingLR(new, 4), 1, 200),
        (lambda new: torchs.LambdaLR(new, lambda n: 1 - n / 3), 1, 200),
        (lambda new: torchs.LambdaLR(new, lambda n: max(1 - n / 50, 0)), 1, 200),
        (lambda new: torchs.PolynomialLR(new, 50), 1, None),
        (warmup, 20, 200),
        (warmup, 1000, 200),
    ],
)
def test_a_finding_is_the_same_whenever_the_checks_run(make, every, total):
    def findings(checks_every, path="plain"):
        optimizer = optimizer_on(path)
        scheduler = make(optimizer)
        options = {"total_steps": total, "steps_per_epoch": 20, "journal": False}
        with taking(path), lrlog.attach(optimizer, [], **options) as log:
            for step in range(1, 201):
                step_or_skip(optimizer, False)
                if step % every == 0:
                    scheduler.step()
                if step % checks_every == 0:
                    log.flush()
        return [finding._asdict() for finding in log.findings]

    (first,) = findings(1)
    assert [first] == findings(17) == findings(1000) == findings(1000, "fused")


def test_a_finding_is_printed_without_a_flush_after_very_fast_updates(warned):
    with lrlog.Recorder([]) as log:
        for step in range(200):
            log.record(step, 0.1 if step < 6 else 0.0)
        wait_until(warned)
    assert "is 0 from update 6, for more than 10 updates" in warned()[0]


# Values that are stored or copied.


def test_a_finding_keeps_its_cause():
    finding = lrlog.Finding("zero", "learning_rate", 3, "It is 0.", "too-short")
    moved = finding._replace(step=4)
    assert moved == ("zero", "learning_rate", 4, "It is 0.") and type(moved) is lrlog.Finding
    copies = [moved, copy.copy(finding), copy.deepcopy(finding)]
    copies += [pickle.loads(pickle.dumps(finding, protocol)) for protocol in range(6)]
    assert {other.cause for other in copies} == {"too-short"}
    assert finding._replace(cause=None).cause is None


def test_evidence_is_stored_as_plain_values_without_its_defaults():
    evidence = Evidence("StepLR", ignored=(Ignored("min_lr", "1", "0.1"),))
    stored = {"scheduler": "StepLR", "ignored": [["min_lr", "1", "0.1"]]}
    assert evidence.to_dict() == stored
    assert Evidence.from_dict(stored | {"of_a_later_version": 1}) == evidence
