"""The CUDA side of `TransportKernels`."""

from volmorph.kernels.transport.cuda.gibbs import lay_out, survey
from volmorph.kernels.transport.cuda.marginals import (
    begin,
    check_convergence,
    conclude,
    dot,
    log_sums,
    normalise,
)
from volmorph.kernels.transport.cuda.sinkhorn import contract, recorded, update

__all__ = [
    "begin",
    "check_convergence",
    "conclude",
    "contract",
    "dot",
    "lay_out",
    "log_sums",
    "normalise",
    "recorded",
    "survey",
    "update",
]
