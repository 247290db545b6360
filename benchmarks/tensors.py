"""Small batches, as in a training loop, where the cost of a call matters as much as the kernel."""

from functools import partial

import volmorph
from benchmarks.data import noise, porous
from benchmarks.distances import close, edt32
from benchmarks.measure import Race, copy_of
from volmorph.compat import kornia as compat

BATCH = 8


def against_kornia(device):
    import torch
    from kornia import morphology

    torch.set_num_threads(1)

    def race(side, size, target, backward=False):
        """Both get the same tensors, so on a GPU ours includes fetching the kernel from it."""
        x = torch.from_numpy(noise((BATCH, 1, side, side), False, 0)).to(device).requires_grad_(backward)
        kernel, ones = torch.ones(size, size, device=device), torch.ones_like(x)

        def call(module):
            result = module.dilation(x, kernel)
            return torch.autograd.grad(result, x, ones)[0] if backward else result

        return Race(partial(call, compat), partial(call, morphology), "kornia", target, agree=torch.equal)

    for side in (256, 1024):
        for size in (3, 7):
            yield f"kornia's dilation, {size}x{size}, {BATCH} of {side}²", partial(race, side, size, 3)
        yield (
            f"kornia's dilation and its gradient, 7x7, {BATCH} of {side}²",
            partial(race, side, 7, None, True),
        )


def cpu():
    return against_kornia("cpu")


def gpu():
    import cupy
    import torch
    from scipy import ndimage

    def dilation():
        images = noise((BATCH, 1, 1024, 1024), False, 0)
        x = cupy.asarray(images)
        ours = partial(volmorph.grey_dilation, x, 3, axes=(2, 3))
        peer = partial(ndimage.grey_dilation, images, (1, 1, 3, 3))
        return Race(ours, peer, "SciPy", 2500, copy_of(x))

    def distances():
        masks = porous((BATCH * 64, 64, 64)).reshape(BATCH, 64, 64, 64)
        x = cupy.asarray(masks)

        def peer():
            return [ndimage.distance_transform_edt(mask) for mask in masks]

        return Race(partial(edt32, x, axes=(1, 2, 3)), peer, "SciPy", 1000, copy_of(x), close)

    yield f"small batch: grey dilation, 3x3, {BATCH} of 1024²", dilation
    yield f"small batch: EDT, {BATCH} of 64³", distances
    if torch.cuda.is_available():
        yield from against_kornia("cuda")
    else:
        print("This PyTorch has no CUDA, so the rows against kornia are left out")
