"""Keeps a schedule that is called ahead of its time from using up training's random numbers."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lrlog.common.messages import Unknown


class _Generator(NamedTuple):
    """A library's global random number generator."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    as_comparable: Callable[[Any], object]


@contextmanager
def forbidden() -> Iterator[None]:
    """Raise `Unknown` if the block draws random numbers, after putting the generators back."""
    generators = _loaded_generators()
    states = [generator.get_state() for generator in generators]
    has_drawn = False
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            if generator.as_comparable(generator.get_state()) != generator.as_comparable(state):
                generator.set_state(state)
                has_drawn = True
        if has_drawn:
            raise Unknown("the schedule draws random numbers")


def _loaded_generators() -> list[_Generator]:
    generators = [_Generator(random.getstate, random.setstate, tuple)]
    if numpy := sys.modules.get("numpy.random"):
        generators.append(_Generator(numpy.get_state, numpy.set_state, pickle.dumps))
    if torch := sys.modules.get("torch"):
        generators.append(_Generator(torch.get_rng_state, torch.set_rng_state, torch.Tensor.tolist))
    return generators
