"""SciPy's exact morphology for volumes too large for memory, on CUDA and on the CPU."""

from volmorph import config
from volmorph.kernels.devices import CudaUnavailableError
from volmorph.ops.binary import (
    binary_closing,
    binary_dilation,
    binary_erosion,
    binary_hit_or_miss,
    binary_opening,
    iterate_structure,
)
from volmorph.ops.classes import binarize, class_statistics, classify
from volmorph.ops.custom import map_windows
from volmorph.ops.elements import ball, box, diamond, generate_binary_structure
from volmorph.ops.filters import gaussian_filter, median_filter
from volmorph.ops.grey import (
    black_tophat,
    grey_closing,
    grey_dilation,
    grey_erosion,
    grey_opening,
    maximum_filter,
    minimum_filter,
    morphological_gradient,
    morphological_laplace,
    white_tophat,
)
from volmorph.ops.histogram import histogram
from volmorph.ops.masks import cylinder_mask
from volmorph.ops.otsu import multi_threshold_otsu, threshold_otsu
from volmorph.volume import Volume, open, save

__version__ = "0.1.0"

__all__ = [
    "CudaUnavailableError",
    "Volume",
    "ball",
    "binarize",
    "binary_closing",
    "binary_dilation",
    "binary_erosion",
    "binary_hit_or_miss",
    "binary_opening",
    "black_tophat",
    "box",
    "class_statistics",
    "classify",
    "config",
    "cylinder_mask",
    "diamond",
    "gaussian_filter",
    "generate_binary_structure",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "histogram",
    "iterate_structure",
    "map_windows",
    "maximum_filter",
    "median_filter",
    "minimum_filter",
    "morphological_gradient",
    "morphological_laplace",
    "multi_threshold_otsu",
    "open",
    "save",
    "threshold_otsu",
    "white_tophat",
]
