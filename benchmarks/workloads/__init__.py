"""The fits that fits.py times, one module for each framework.

Each module has a function `fit(request, stopwatch)`. A worker keeps its model from fit to fit, so
that its bare fit and its logged fit work on the same memory. The rate changes at every update.
"""

EPOCH_LENGTH = 100  # Updates.
LAYERS = 4
WIDTH = 256
PEAK_RATE = 1e-4  # This is so low that training changes little, and all fits do the same work.
