"""volmorph beside its peers: `python -m benchmarks --help`."""

FAMILIES = (
    "morphology",
    "filters",
    "thresholds",
    "distances",
    "objects",
    "reconstruction",
    "measuring",
    "transport",
    "tensors",
    "cliffs",
)
"""The modules whose `cpu()` and `gpu()` yield rows."""
