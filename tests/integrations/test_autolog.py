"""`lrlog run` and `lrlog.autolog`: the script cannot tell, and the points are true."""

import functools
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import mlflow
import pytest
import torch
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

import lrlog
from support import ROOT, close_to, lightning_training, run, script, steps, values
from support.situations import Situation
from support.torch_training import one_weight, update

RUN = sys.executable, "-m", "lrlog", "run"
TORCHRUN = sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"


def journals():
    return sorted(Path("lrlog_runs").glob("*.jsonl"), key=lambda path: path.stat().st_mtime)


@pytest.mark.parametrize(
    ("launcher", "kinds"),
    [
        ((sys.executable,), ["loop", "trainer", "lightning", "keras", "accelerate"]),
        ((sys.executable,), ["spawn"]),
        ((*TORCHRUN, "--nproc-per-node=2"), ["loop", "deepspeed", "pipeline"]),
    ],
    ids=["one process", "ddp_spawn", "torchrun"],
)
def test_a_script_does_the_same_and_each_update_has_its_true_point(launcher, kinds):
    command = *launcher, shutil.copy(ROOT / "tests/support/unchanged.py", "train.py"), *kinds
    plain = run(*command, KERAS_BACKEND="torch")
    watched = run(*RUN, "--", *command, KERAS_BACKEND="torch")
    printed = [
        [it for it in own.stdout.splitlines() if it.startswith('{"')] for own in (plain, watched)
    ]
    assert printed[0] == printed[1] and "lrlog" not in watched.stdout
    logged = [
        [it.value for it in points if it.tag == tag]
        for path in journals()
        for points in [lrlog.read(path)]
        for tag in dict.fromkeys(it.tag for it in points)
    ]
    moved = [rates for line in printed[0] for rates in json.loads(line)["moved"]]
    assert len(printed[0]) == len(kinds) and len(logged) == len(moved)
    for ours, theirs in zip(sorted(logged), sorted(moved), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-7)
    said = [line for line in watched.stderr.splitlines() if line.startswith("lrlog:")]
    if len(kinds) > 3:
        heading, _, *rows, _ = said
        assert "5 runs were logged, none with a finding" in heading
        assert ["24 of 24  0.1 " in row for row in rows] == [True] * 5
        assert ["SGD at train.py" in row for row in rows] == [True, False, False, False, True]
    else:
        *descriptions, place = said
        assert len(descriptions) == len(kinds) and str(journals()[0]) in place, "\n".join(said)
        for line in descriptions:
            assert "updates 0 to 23: follows a cosine from 0.1 to" in line
            assert "It completed the schedule's 24 updates." in line


def test_arguments_input_status_and_the_users_sitecustomize_are_the_scripts():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MARK = 'mine'")
    source = (
        "import sys, sitecustomize; print(sys.argv[1:], input(), sitecustomize.MARK); sys.exit(7)"
    )
    done = subprocess.run(
        [*RUN, script(source), "--strict", "-h"],
        input="typed\n",
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": "own"},
    )
    assert (done.returncode, done.stdout) == (7, "['--strict', '-h'] typed mine\n")
    assert done.stderr.count("\n") == 1 and "no process of the script made an update" in done.stderr
    assert not Path("lrlog_runs").exists()


def test_a_process_that_never_trains_loads_next_to_nothing_and_a_python_without_lrlog_says_so():
    source = (
        "import sys; print([it for it in sys.modules if it.startswith(('numpy', 'lrlog.rec'))])"
    )
    assert run(*RUN, script(source)).stdout == "[]\n"
    run(sys.executable, "-m", "venv", "--without-pip", "other")
    done = run(*RUN, "--", "other/bin/python", "-c", "print(1)", PYTHONPATH="")
    assert done.stdout == "1\n" and "other/bin/python does not have lrlog" in done.stderr
    helper = "import subprocess; subprocess.run(['other/bin/python', '-c', ''])"
    assert "does not have" not in run(*RUN, script(helper)).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_script(number):
    source = "import time; print(flush=True); time.sleep(60)"
    with subprocess.Popen([*RUN, script(source)], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == -number


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ignore", "zeroo", "script.py"], "Did you mean 'zero'"),
        (["missing.py"], "no such script"),
        (["--stirct", "script.py"], "--stirct"),
        (["--update-freq", "often", "script.py"], "update_freq"),
        (["--to", "nowhere", "script.py"], "--to must be"),
    ],
)
def test_a_mistake_is_told_before_anything_starts(arguments, cause, command):
    script("raise SystemExit(9)")
    assert cause in command("run", *arguments, status=2)


def test_the_flags_reach_the_logger():
    flags = "--strict", "--total-steps=450", "--to=tensorboard:tb", "--on-change=false"
    done = run(*RUN, *flags, "--update-freq=5", ROOT / "examples/unchanged.py", status=1)
    assert "ScheduleError: [zero]" in done.stderr and steps(lrlog.read("tb")) == [*range(0, 26, 5)]


def test_it_is_undone_and_takes_only_options_that_watch():
    before = SummaryWriter.__init__, mlflow.start_run, list(sys.meta_path)
    with lrlog.autolog():
        assert SummaryWriter.__init__ is not before[0]
    update(*one_weight(), 20)
    assert (SummaryWriter.__init__, mlflow.start_run, sys.meta_path) == before and not journals()
    with pytest.raises(TypeError, match="it only watches"):
        lrlog.autolog(schedule=0.1)


@pytest.mark.parametrize(("updates", "expected"), [(9, []), (10, [list(range(10))])])
def test_fewer_than_ten_updates_leave_nothing_behind(updates, expected):
    with lrlog.autolog():
        update(*(short_lived := one_weight()), 3)
        update(*one_weight(), updates)
    assert [steps(lrlog.read(path)) for path in journals()] == expected and short_lived


def test_each_optimizer_has_a_tag_but_one_for_each_parameter_is_logged_once():
    pairs = [one_weight(0.1) for _ in range(40)] + [one_weight(0.2)]
    with lrlog.autolog():
        for _ in range(12):
            for pair in pairs:
                update(*pair)
    points = lrlog.read(*journals())
    assert values(points) == [0.1] * 12 and values(points, "learning_rate-2") == [0.2] * 12
    assert len(points) == 24


@pytest.mark.parametrize("after", [0, 3, 15])
def test_it_yields_to_a_logger_of_the_scripts(after):
    weight, optimizer = one_weight()
    with lrlog.autolog():
        update(weight, optimizer, after)
        with lrlog.attach(optimizer, [], journal="own.jsonl", step=after):
            update(weight, optimizer, 20)
        lightning_training.train(Situation("a", "smooth"), lambda: {"journal": "fit.jsonl"})
    assert steps(lrlog.read("own.jsonl")) == list(range(after, after + 20))
    assert [len(lrlog.read(path)) for path in journals()] == [15] * (after == 15)


def test_a_resume_goes_on_where_the_optimizer_knows_its_step_and_else_says_so(capsys):
    for kind, first in ((torch.optim.Adam, 30), (torch.optim.SGD, 0)):
        weight, optimizer = one_weight(kind=kind)
        update(weight, optimizer, 30)
        (again := one_weight(kind=kind))[1].load_state_dict(optimizer.state_dict())
        with lrlog.autolog(journal=f"{first}.jsonl"):
            update(*again, 12)
        assert steps(lrlog.read(f"{first}.jsonl")) == list(range(first, first + 12))
        assert ("counts from 0" in capsys.readouterr().err) == (not first)


@pytest.mark.parametrize("starts_at", [0, 25])
def test_it_follows_the_scripts_writer_and_runs_and_leaves_their_keys_alone(
    starts_at, mlflow_store
):
    (weight, optimizer), moves = one_weight(), []
    with lrlog.autolog():
        for step in range(40):
            if step == starts_at:
                writer, other = SummaryWriter("tb/train"), SummaryWriter("tb/val")
                theirs, active = wandb.init(), mlflow.start_run()
            optimizer.param_groups[0]["lr"] = 1 / (step + 1)
            moves += update(weight, optimizer)
        writer.add_scalar("learning_rate", 7.0, 0), mlflow.log_metric("learning_rate", 7.0)
        writer.close(), other.close(), theirs.finish(), mlflow.end_run()
    for source in ("tb/train", f"mlflow:{active.info.run_id}", "wandb"):
        assert values(lrlog.read(source)) == close_to(moves)
    assert [it.value for it in EventAccumulator("tb/train").Reload().Scalars("learning_rate")] == [
        7
    ]
    assert len(mlflow_store.get_metric_history(active.info.run_id, "learning_rate")) == 1
    assert writer.file_writer is None and not EventAccumulator("tb/val").Reload().Tags()["scalars"]


def test_a_failure_within_lrlog_is_one_warning(monkeypatch, capsys):
    monkeypatch.delenv("LRLOG_DEBUG")
    monkeypatch.setattr("lrlog.integrations.torch.wrappers.held_by", lambda it: 1 / 0)
    with lrlog.autolog():
        assert update(*one_weight(), 12) == close_to([0.1] * 12)
    assert capsys.readouterr().err.count("lrlog:") == 1


def test_a_compiled_step_and_a_distributed_checkpoints_empty_one():
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    with lrlog.autolog():
        keys = get_optimizer_state_dict(model, optimizer)["param_groups"][0]
        step = torch.compile(optimizer.step, backend="eager")
        for _ in range(12):
            model(torch.ones(1)).backward()
            step()
    assert values(lrlog.read(*journals())) == [0.1] * 12 and steps(lrlog.read(*journals()))[0] == 0
    assert not any(key.startswith("lrlog") for key in [*keys, *optimizer.param_groups[0]])


def test_closing_keeps_what_the_script_and_other_libraries_have_changed(monkeypatch):
    monkeypatch.setattr(mlflow, "start_run", mlflow.start_run)
    monkeypatch.setattr(logging.getLogger("lrlog"), "propagate", False)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    finders = list(sys.meta_path)
    with lrlog.autolog():
        update(*one_weight())
        mlflow.start_run = theirs = functools.partial(mlflow.start_run)
        sys.meta_path[:] = finders
    assert mlflow.start_run is theirs
    assert not logging.getLogger("lrlog").propagate
