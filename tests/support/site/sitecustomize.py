"""Spares each Python that a test starts some seconds of importing."""

import atexit
import gc
import importlib.machinery
import os
import sys

# Collecting garbage is 40% of importing a framework.
gc.set_threshold(100_000)
atexit.register(gc.freeze)


class AsWithoutTensorFlow:
    """TensorBoard loads TensorFlow wherever that is installed, unless it finds this module."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "tensorboard.compat.notf" and "tensorflow" not in sys.modules:
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return None


if not os.environ.get("TENSORBOARD_NEEDS_TENSORFLOW"):
    sys.meta_path.append(AsWithoutTensorFlow)
