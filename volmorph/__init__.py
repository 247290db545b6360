"""SciPy's exact morphology for volumes too large for memory, on CUDA and on the CPU."""

from volmorph import config
from volmorph.jobs.batch import plan, run
from volmorph.kernels.devices import CudaUnavailableError
from volmorph.ops.binary import (
    binary_closing,
    binary_dilation,
    binary_erosion,
    binary_fill_holes,
    binary_hit_or_miss,
    binary_opening,
    binary_propagation,
    iterate_structure,
)
from volmorph.ops.by_distance import expand_labels, signed_distance
from volmorph.ops.classes import binarize, class_statistics, classify
from volmorph.ops.custom import map_windows
from volmorph.ops.distance import distance_transform_bf, distance_transform_cdt, distance_transform_edt
from volmorph.ops.elements import ball, box, diamond, generate_binary_structure
from volmorph.ops.erase import erase, erase_region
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
from volmorph.ops.label import label
from volmorph.ops.masks import cylinder_mask
from volmorph.ops.measure import measure
from volmorph.ops.objects import (
    clear_border,
    hysteresis_threshold,
    keep_largest,
    remove_small_holes,
    remove_small_objects,
)
from volmorph.ops.otsu import multi_threshold_otsu, threshold_otsu
from volmorph.ops.reconstruction import grey_fill_holes, h_maxima, h_minima, reconstruction
from volmorph.ops.thickness import local_thickness
from volmorph.pictures.histograms import plot_histogram
from volmorph.pictures.slices import show
from volmorph.saving import save
from volmorph.volume import Volume, open

__version__ = "0.1.0"

__all__ = [
    "CudaUnavailableError",
    "Volume",
    "ball",
    "binarize",
    "binary_closing",
    "binary_dilation",
    "binary_erosion",
    "binary_fill_holes",
    "binary_hit_or_miss",
    "binary_opening",
    "binary_propagation",
    "black_tophat",
    "box",
    "class_statistics",
    "classify",
    "clear_border",
    "config",
    "cylinder_mask",
    "diamond",
    "distance_transform_bf",
    "distance_transform_cdt",
    "distance_transform_edt",
    "erase",
    "erase_region",
    "expand_labels",
    "gaussian_filter",
    "generate_binary_structure",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_fill_holes",
    "grey_opening",
    "h_maxima",
    "h_minima",
    "histogram",
    "hysteresis_threshold",
    "iterate_structure",
    "keep_largest",
    "label",
    "local_thickness",
    "map_windows",
    "maximum_filter",
    "measure",
    "median_filter",
    "minimum_filter",
    "morphological_gradient",
    "morphological_laplace",
    "multi_threshold_otsu",
    "open",
    "plan",
    "plot_histogram",
    "reconstruction",
    "remove_small_holes",
    "remove_small_objects",
    "run",
    "save",
    "show",
    "signed_distance",
    "threshold_otsu",
    "white_tophat",
]
