from . import compat, config, transport
from .jobs.batch import plan, run
from .kernels.core.devices import CudaUnavailableError
from .ops.core.elements import ball, box, diamond, generate_binary_structure
from .ops.core.map_windows import map_windows
from .ops.distance.derived import expand_labels, signed_distance
from .ops.distance.thickness import local_thickness
from .ops.distance.transforms import distance_transform_bf, distance_transform_cdt, distance_transform_edt
from .ops.erase.operators import erase, erase_region
from .ops.filters.gaussian_median import gaussian_filter, median_filter
from .ops.labels.label import label
from .ops.labels.object_filters import (
    clear_border,
    hysteresis_threshold,
    keep_largest,
    remove_small_holes,
    remove_small_objects,
)
from .ops.masks.cylinder import cylinder_mask
from .ops.measure.table import measure
from .ops.morphology.binary import (
    binary_closing,
    binary_dilation,
    binary_erosion,
    binary_fill_holes,
    binary_hit_or_miss,
    binary_opening,
    binary_propagation,
    iterate_structure,
)
from .ops.morphology.grey import (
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
from .ops.reconstruction.operators import grey_fill_holes, h_maxima, h_minima, reconstruction
from .ops.thresholds.classes import binarize, class_statistics, classify
from .ops.thresholds.histogram import histogram
from .ops.thresholds.otsu import multi_threshold_otsu, threshold_otsu
from .pictures.histograms import plot_histogram
from .pictures.slices import show
from .saving import save
from .volume import Volume, open

__version__: str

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
    "compat",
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
    "transport",
    "white_tophat",
]
