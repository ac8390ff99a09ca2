import json
import math
from pathlib import Path

import pandas as pd
import pytest

import lrlog
from support import FIXTURES, pairs, run, steps

FIXTURE = FIXTURES / "journal-v1.jsonl"


def write(span, rate=0.1, **options):
    with lrlog.Recorder(update_freq="batch", **{"journal": "run.jsonl"} | options) as log:
        for step in span:
            log.record(step, rate)
    return log.journal


def test_format_1_opens_whole_and_is_what_is_written():
    points = lrlog.read(FIXTURE)
    assert points[1] == (0, "learning_rate/tête", 2.5e-8, 1798227833.422483, 0)
    assert math.isnan(points[2].value) and points[3].value == math.inf
    lrlog.JournalSink("copy.jsonl").write(points)
    ours, stored = (Path(it).read_bytes().splitlines() for it in ("copy.jsonl", FIXTURE))
    assert [list(json.loads(it).items()) for it in ours] == [
        list(json.loads(it).items()) for it in stored
    ]


def test_a_journal_is_strict_json_and_opens_in_pandas():
    for line in FIXTURE.read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)
    frame = pd.read_json(FIXTURE, lines=True)
    assert list(frame.columns) == list(lrlog.Point._fields)
    assert frame.value.tolist() == pytest.approx([0.1, 2.5e-8, math.nan, math.inf], nan_ok=True)


def test_the_default_journal_is_new_and_ignored_by_git():
    run("git", "init", "--quiet")
    first, second = write([0], journal=True), write([0], journal=True)
    assert first != second and first.parent == Path("lrlog_runs").absolute()
    assert steps(lrlog.read(first)) == [0] and run("git", "status", "--porcelain").stdout == ""


def test_lrlog_dir_moves_it_and_a_folder_in_use_is_not_hidden_from_git(monkeypatch, tmp_path):
    Path("model.py").touch()
    monkeypatch.setenv("LRLOG_DIR", str(tmp_path))
    assert write([0], journal=True).parent == tmp_path
    assert not Path(".gitignore").exists()


def test_journal_false_writes_no_file(tmp_path):
    assert write([0], journal=False) is None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("cut", [2, 30, 82])
def test_a_torn_last_line_costs_that_line_only_even_after_a_resume(cut):
    path = write(range(3))
    path.write_bytes(path.read_bytes()[:-cut])
    assert steps(lrlog.read(path)) == [0, 1]
    write(range(3, 5))
    assert pd.read_json(path, lines=True).step.tolist() == [0, 1, 3, 4]


def test_a_resume_leaves_one_value_a_step():
    write(range(150))
    write(range(100, 120), rate=0.5)
    assert pairs(lrlog.read("run.jsonl")) == [(s, 0.1 if s < 100 else 0.5) for s in range(120)]


def test_a_journal_that_an_editor_saved_reads_and_grows_the_same():
    path = write(range(3))
    path.write_bytes(
        b"\xef\xbb\xbf"
        + path.read_bytes().replace(b"\n", b"\r\n\r\n").replace(b":2,", b":2.0,").rstrip()
    )
    write([3])
    assert steps(lrlog.read(path)) == [0, 1, 2, 3]


def test_another_kind_of_file_is_neither_read_nor_cut(warned):
    Path("run.jsonl").write_text("my notes")
    with pytest.raises(ValueError, match="no named numbers were found"):
        lrlog.check("run.jsonl")
    write([0])
    assert Path("run.jsonl").read_text() == "my notes"
    assert "something other than a journal" in warned()[0]


def test_a_damaged_line_in_the_middle_costs_that_line_with_a_warning(warned):
    lines = write(range(4)).read_text().splitlines()
    Path("run.jsonl").write_text("\n".join([lines[0], "{oops", lines[2][:20], lines[3]]))
    assert steps(lrlog.read("run.jsonl")) == [0, 3]
    assert warned() == [
        f"{Path('run.jsonl').absolute()} has 2 damaged line(s), which were skipped. "
        "The first is line 2."
    ]


def test_format_2_has_the_settings_and_the_plan_on_the_line_of_a_point():
    def without_times(path):
        rows = [json.loads(line) | {"wall_time": 0} for line in Path(path).read_text().splitlines()]
        rows[0]["settings"].setdefault("key_prefix", "lrlog/")  # a later addition
        del rows[0]["settings"]["time"], rows[0]["plan"][1:-1]
        return rows

    options = {"schedule": lrlog.schedules.Linear(0.5, 2), "total_steps": 3, "plan": True}
    with lrlog.Recorder(journal="run.jsonl", update_freq=2, on_change=0.25, **options) as log:
        log.record(0), log.record(1)
    stored = FIXTURES / "journal-v2.jsonl"
    assert without_times("run.jsonl") == without_times(stored)
    assert pairs(lrlog.read(stored)) == [(0, 0.5), (1, 0.25)]
    assert pairs(lrlog.read(stored, plan=True)) == [(0, 0.5), (2, 0.0)]
    assert pd.read_json(stored, lines=True).value.tolist() == [0.5, 0.25]


@pytest.mark.parametrize("groups", [{None: 1}, {"a": 1, "b": 2}])
def test_a_finding_at_close_is_stored_and_each_step_stays_once(groups):
    with lrlog.Recorder([], journal="run.jsonl") as log:
        for step in range(3):
            log.record(step, {name: rate * (1 - step) for name, rate in groups.items()})
        with log._pipeline.monitor._lock:  # So that the points are written before any check.
            assert log._pipeline.outputs.flush(None)
    frame = pd.read_json("run.jsonl", lines=True)
    assert frame.step.tolist() == [step for step in range(3) for _ in groups]
    assert frame.settings.dropna().iloc[-1]["findings"][0]["code"] == "negative"


def test_a_plan_that_comes_after_the_last_point_goes_on_that_points_line():
    sink = lrlog.JournalSink("run.jsonl")
    sink.write([lrlog.Point(0, tag, 0.5, 0.0, 0) for tag in "ab"])
    sink.write_plan([lrlog.Point(9, tag, 0.25, 0.0, None) for tag in "ab"])
    sink.close()
    assert pd.read_json("run.jsonl", lines=True).plan.tolist() == [[[9, 0.25]]] * 2


def test_a_journals_folders_are_made():
    assert steps(lrlog.read(write([0], journal="a/b/run.jsonl"))) == [0]


@pytest.mark.parametrize(
    ("step", "tag"), [(1.5, '"a"'), (-1.5, '"a"'), (2**63, '"a"'), (1, 7)], ids=str
)
def test_a_line_with_a_step_or_a_tag_that_no_tracker_takes_is_damaged(step, tag, warned):
    with write([2**62]).open("a") as journal:
        journal.write(f'{{"step":{step},"tag":{tag},"value":0.1}}\n')
    assert steps(lrlog.read("run.jsonl")) == [2**62]
    assert "1 damaged line" in warned()[-1]


@pytest.mark.parametrize("plan", [5, [5], [[1]], [["a", "b"]], [[2**63, 0.1]]], ids=str)
def test_a_line_with_a_malformed_plan_is_damaged(plan, warned):
    line = {"step": 1, "tag": "learning_rate", "value": 0.1, "plan": plan}
    with write([0]).open("a") as journal:
        print(json.dumps(line), file=journal)
    assert steps(lrlog.read("run.jsonl")) == [0]
    assert "1 damaged line" in warned()[-1]


def test_a_plan_as_pandas_saves_it_is_not_damaged(warned):
    Path("run.jsonl").write_text(
        '{"step":0,"tag":"learning_rate","value":0.1,"plan":[[0.0,0.1],[9.0,null]]}\n'
        '{"step":1,"tag":"learning_rate","value":0.1,"plan":null}\n'
    )
    first, last = lrlog.JournalSink("run.jsonl").read_plan()
    assert (first.step, first.value, last.step) == (0, 0.1, 9)
    assert math.isnan(last.value)
    assert steps(lrlog.read("run.jsonl")) == [0, 1]
    assert not warned()


@pytest.mark.parametrize(("other_tag", "warnings"), [("a", 1), ("b", 0)])
def test_only_another_writer_of_the_same_series_is_warned_of(other_tag, warnings, warned):
    ours, other = lrlog.JournalSink("run.jsonl"), lrlog.JournalSink("run.jsonl")
    for step, (sink, tag) in enumerate([(ours, "a")] * 3 + [(other, other_tag), (ours, "a")]):
        assert not warned()
        sink.write([lrlog.Point(step, tag, 0.1, 0.0, 0)])
    assert ["will blend" in warning for warning in warned()] == [True] * warnings


def test_settings_that_outnumber_the_points_all_reach_the_journal():
    sink = lrlog.JournalSink("run.jsonl")
    for first_step in range(4):
        sink.write_settings({"first_step": first_step})
    for step in range(2):
        sink.write([lrlog.Point(step, "a", 0.5, 0.0, 0)])
    sink.close()
    assert [it["first_step"] for it in sink.read_settings()] == [0, 1, 2, 3]
    assert pairs(lrlog.read(sink), "a") == [(0, 0.5), (1, 0.5)]


def test_numbers_that_were_saved_as_text_read_the_same():
    text = (FIXTURES / "journal-v2.jsonl").read_text()
    rows = [json.loads(line, parse_int=str, parse_float=str) for line in text.splitlines()]
    Path("run.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for plan in (False, True):
        assert lrlog.read("run.jsonl", plan=plan) == lrlog.read(
            FIXTURES / "journal-v2.jsonl", plan=plan
        )
    assert lrlog.check("run.jsonl") == []


@pytest.mark.parametrize("scheme", ["file", "local"])
def test_a_url_of_a_file_leads_where_it_says(scheme):
    from lrlog.common.paths import local_path

    assert local_path(f"{scheme}:///x/a b#1/run%3F") == Path("/x/a b#1/run?")
    assert local_path(f"{scheme}:///C:/runs") == Path("C:/runs").absolute()


def test_a_journal_that_a_shell_saved_as_utf_16_is_read_the_same():
    with lrlog.Recorder([], journal="run.jsonl") as log:
        log.record(0, {"é": 0.1})
    Path("copy.txt").write_text(Path("run.jsonl").read_text("utf-8"), "utf-16")
    assert lrlog.read("copy.txt") == lrlog.read("run.jsonl") != []


def test_at_gives_the_journals_that_an_address_names():
    with lrlog.Recorder([], journal="runs/a.jsonl") as log:
        log.record(0, 0.1)
    Path("runs/other.jsonl").write_text('{"loss": 1}\n')
    for address in ("runs", "runs/a.jsonl"):
        assert [sink.path for sink in lrlog.JournalSink.at(address)] == [log.journal]


def test_a_failure_to_look_at_another_writers_lines_repeats_no_point(monkeypatch):
    def open_unless_reading(path, mode="r", **options):
        if mode == "rb":
            monkeypatch.setattr(Path, "open", real_open)
            raise OSError("Stale file handle")
        return real_open(path, mode, **options)

    real_open = Path.open
    with lrlog.Recorder([], journal="run.jsonl", checks=False) as log:
        log.record(0, 0.5)
        log.flush()
        lrlog.JournalSink("run.jsonl").write([lrlog.Point(7, "other", 0.1, 0.0, 0)])
        monkeypatch.setattr(Path, "open", open_unless_reading)
        log.record(1, 0.25)
    assert Path.open is real_open
    assert pd.read_json("run.jsonl", lines=True).step.tolist() == [0, 7, 1]


def test_a_stored_finding_with_a_key_of_a_later_version_opens():
    finding = {"code": "zero", "tag": "learning_rate", "step": 0, "message": "It is 0."}
    sink = lrlog.JournalSink("run.jsonl")
    sink.write_settings({"findings": [finding | {"cause": "idle", "severity": "high"}]})
    sink.write([lrlog.Point(0, "learning_rate", 0.0, 0.0, 0)])
    sink.close()
    (stored,) = sink.read_run(None).latest_settings.findings
    assert stored._asdict() == finding | {"cause": "idle"}
