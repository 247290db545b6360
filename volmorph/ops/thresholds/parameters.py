"""The parameters that the operators on histograms share."""

from typing import Annotated, Any

from volmorph.ops.core import gives, roles

Image = Annotated[
    Any,
    roles.Input(gives.GREY),
    """array
    NumPy, CuPy, dask, zarr or `Volume`. NaN and infinities are left out.""",
]
Inside = Annotated[
    Any,
    roles.Input(gives.MASK),
    """array, optional
    A mask of any kind and dtype that broadcasts to the input. Only voxels where it is not zero count.""",
]
BinCount = Annotated[
    int,
    """int
    The number of bins for floats. Integers get a bin for each value, unless they span more than 2²².""",
]
ReadyHistogram = Annotated[
    Any,
    roles.InMemory(),
    """(counts, edges), (counts, centres) or counts, optional
    A histogram to use instead of `image`. Counts alone are those of the values 0, 1, 2, ...""",
]
