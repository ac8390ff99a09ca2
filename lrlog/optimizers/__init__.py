"""Optimizers for plain NumPy arrays, with the interface of Apache SINGA's."""

from lrlog.optimizers.base import Optimizer
from lrlog.optimizers.rules import SGD, AdaGrad, Adam, Nesterov, RMSProp
from lrlog.optimizers.specs import L2Constraint, L2Regularizer, ParamSpec

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "L2Constraint",
    "L2Regularizer",
    "Nesterov",
    "Optimizer",
    "ParamSpec",
    "RMSProp",
]
