"""The offline W&B runs that each released version has stored keep opening.

The released code wrote them with wandb 0.32. The records of artifacts, files and telemetry were
then taken out, as they describe the machine and lrlog reads none of them.
"""

import pytest

import lrlog
from support import FIXTURES, pairs

FALLING = [(step, 1 - step / 8) for step in range(6)]


@pytest.mark.parametrize("rows", ["shared", "own"])
@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_released_versions_run_has_its_points(version, rows):
    points = lrlog.read(FIXTURES / f"wandb-{version}-{rows}")
    assert pairs(points, "learning_rate/body") == FALLING
    assert pairs(points, "learning_rate/head") == [(step, 0.5) for step in range(6)]
    assert len(points) == 12


@pytest.mark.parametrize("tags", [None, "learning_rate", "lrlog/learning_rate"])
def test_a_run_of_version_3_whose_script_logged_the_same_key_has_only_lrlogs_points(tags):
    points = lrlog.read(FIXTURES / "wandb-v3-taken", tags)
    assert (pairs(points), len(points)) == (FALLING, 6)
