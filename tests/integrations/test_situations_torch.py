from support import lightning_training, torch_training, trainer_training
from support.situations import FOR_TORCH, check, each


@each(FOR_TORCH)
def test_pytorch_logs_what_moved_the_weights(situation, warned):
    check(situation, torch_training.train)
    assert warned() == []


@each(FOR_TORCH)
def test_lightning_logs_what_moved_the_weights(situation, warned):
    check(situation, lightning_training.train)
    assert warned() == []


@each(FOR_TORCH)
def test_the_trainer_logs_what_moved_the_weights(situation, warned):
    check(situation, trainer_training.train)
    # The Trainer always has a scheduler of its own.
    assert all("two owners" in warning for warning in warned())
    assert len(warned()) == ("schedule" in situation.options) * (2 if situation.resume_after else 1)
