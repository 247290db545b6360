"""The points in each object, by looking each one up."""

import numpy as np
import pandas as pd


def count_points(labels, points):
    hits = [labels[tuple(point)] for point in points]
    ids, voxels = np.unique(labels[labels != 0], return_counts=True)
    table = pd.DataFrame({"label": ids, "points": [hits.count(id) for id in ids], "voxels": voxels})
    assert table["points"].any(), "a table of zeros shows too little"
    return table


ORACLES = {"count_points": count_points}
