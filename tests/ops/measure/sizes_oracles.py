"""The distribution of local sizes, by NumPy's histogram."""

import numpy as np
import pandas as pd


def size_distribution(sizes, bin_width=None, spacing=1, axes=None):
    x = np.asarray(sizes, float)
    axes = list(range(x.ndim) if axes is None else axes)
    sides, batch = np.broadcast_to(spacing, len(axes)), [k for k in range(x.ndim) if k not in axes]
    width, tables = bin_width or 2 * sides.min(), []
    x = np.moveaxis(x, batch, range(len(batch)))
    for entry in np.ndindex(x.shape[: len(batch)]):
        if len(own := x[entry][x[entry] > 0] * (1 + 2**-20)):
            voxels, edges = np.histogram(own, np.arange(own.max() // width + 2) * width)
            columns = {f"index_{k}": at for k, at in zip(batch, entry, strict=True)}
            columns |= {
                "start": edges[:-1],
                "stop": edges[1:],
                "voxels": voxels,
                "volume": voxels * sides.prod(),
            }
            columns |= {"fraction": voxels / len(own), "cumulative_fraction": voxels.cumsum() / len(own)}
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


ORACLES = {"size_distribution": size_distribution}
