import numpy as np

from lrlog.analysis.curves import batches, gather
from lrlog.points import Point


def test_gathering_keeps_the_order_of_tags_and_of_points_across_batches():
    points = [
        Point(step, tag, step / 7, 1e9 + step, None if step < 3 else step // 3)
        for step in (0, 1, 2, 3, 4, 2, 2**40)
        for tag in ("z", "a")
    ]
    points[-2:] = [point._replace(epoch=9) for point in points[-2:]]
    curves = gather([[], *batches(points, 3), []])
    assert list(curves) == ["z", "a"]
    for tag, curve in curves.items():
        assert list(curve.points(tag)) == [point for point in points if point.tag == tag]


def test_gathering_takes_longer_tuples_and_values_that_are_not_finite():
    curve = gather([[(0, "lr", np.inf, 0.0, None, "extra"), (1, "lr", np.nan, 0, 1, 2)]])["lr"]
    np.testing.assert_equal(curve.values, [np.inf, np.nan])
    np.testing.assert_equal(curve.epochs, [np.nan, 1])
