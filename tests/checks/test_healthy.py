import pytest

from support.healthy import SCHEDULERS, TRAINERS, findings_of, findings_of_fit


# In these two, skipped updates and an epoch's short last accumulation add up.
@pytest.mark.parametrize("seed", [*range(3 * len(SCHEDULERS)), 385, 756])
def test_a_healthy_run_has_no_finding(seed):
    assert findings_of(seed) == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_healthy_fit_has_no_finding(trainer, seed):
    assert findings_of_fit(trainer, seed) == []
