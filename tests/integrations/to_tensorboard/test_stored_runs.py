"""The TensorBoard runs that version 0.3.0 stored keep opening.

Commit a542e1f wrote them: four updates of two groups under `Linear(1, 8)`, with `plan=True`. In
`trainer-prefixed`, the module logs a `learning_rate` of 7 too.
"""

import pytest

import lrlog
from support import FIXTURES, pairs

RUNS = FIXTURES / "tensorboard-v3"
TAGS = ("learning_rate", "learning_rate/head")


def curve(updates):
    return [(step, tag, 1 - step / 8) for step in range(updates) for tag in TAGS]


@pytest.mark.parametrize("name", ["own-file", "given-writer", "trainer", "trainer-prefixed"])
def test_a_run_of_version_3_has_its_points_its_plan_and_its_settings(name):
    assert [point[:3] for point in lrlog.read(RUNS / name)] == curve(4)
    assert [point[:3] for point in lrlog.read(RUNS / name, plan=True)] == curve(8)
    stored = lrlog.TensorBoardSink(RUNS / name).read_settings()
    assert {settings["total_steps"] for settings in stored} == {8}
    assert lrlog.check(RUNS / name) == []


@pytest.mark.parametrize("name", ["given-writer", "trainer"])
def test_the_scripts_series_in_a_run_of_version_3_is_read_by_its_tag(name):
    assert pairs(lrlog.read(RUNS / name, "loss"), "loss") == [(1, 7), (3, 7)]
