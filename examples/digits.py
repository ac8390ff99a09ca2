"""scikit-learn's handwritten digits, which the examples train on. They need no download."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

TRAINING_IMAGES = 1440  # This makes 45 batches of 32, and leaves 357 images for testing.
BRIGHTEST_PIXEL = 16


def load():
    """Return the training images, the test images, the training labels and the test labels.

    Each image is a row of 64 pixels between 0 and 1.
    """
    images, labels = load_digits(return_X_y=True)
    images = (images / BRIGHTEST_PIXEL).astype("float32")
    return train_test_split(images, labels, train_size=TRAINING_IMAGES, random_state=0)
