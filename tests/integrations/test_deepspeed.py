"""The real DeepSpeed on a CPU. It stays loaded once imported, so each test has its own process."""

import sys

from support import ROOT, run
from support.servers import free_port

SCRIPT = ROOT / "tests" / "support" / "deepspeed_training.py"


def launch(part, ranks):
    place = ("--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nproc-per-node={ranks}")
    done = run(sys.executable, "-m", "torch.distributed.run", *place, SCRIPT, part)
    return done.stdout.count("checked:")


def test_every_zero_stage_is_logged_and_driven_through_attach_and_accelerate():
    assert launch("alone", 1) == 4 * 6 + 2


def test_lightnings_strategy_is_logged_and_driven():
    assert launch("lightning", 1) == 2 * 2


def test_the_trainer_is_logged_and_driven_across_a_resume_and_told_what_is_replaced():
    assert launch("trainer", 1) == 4 * 2 + 5


def test_two_ranks_are_driven_alike_and_write_once():
    assert launch("ranks", 2) == 2 * 2
