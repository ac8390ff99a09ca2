"""scikit-learn's handwritten digits, which the examples train on. They need no download."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def load():
    """1,440 training images, 357 test images, and the labels of each."""
    images, labels = load_digits(return_X_y=True)
    return train_test_split(
        (images / 16).astype("float32"), labels, train_size=1440, random_state=0
    )
