"""Small batches, as in a training loop, where the cost of a call matters as much as the kernel."""

import importlib.util
from functools import partial

import volmorph
from benchmarks.data import noise, porous, sized
from benchmarks.distances import close, edt32
from benchmarks.measure import Race, copy_of, optional
from volmorph.compat import kornia as compat

BATCH = 8


def against_kornia(device):
    def race(side, size, target, backward=False):
        """Both get the same tensors, so on a GPU ours includes fetching the kernel from it."""
        import torch

        torch.set_num_threads(1)
        x = (
            torch.from_numpy(noise(sized((BATCH, 1, side, side)), False, 0))
            .to(device)
            .requires_grad_(backward)
        )
        kernel, ones = torch.ones(size, size, device=device), torch.ones_like(x)

        def call(dilation):
            result = dilation(x, kernel)
            return torch.autograd.grad(result, x, ones)[0] if backward else result

        ours, peer = (partial(call, f) for f in (compat.dilation, optional("kornia.morphology", "dilation")))
        return Race(ours, peer, "kornia", target, x.detach().clone, torch.equal)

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
    from scipy import ndimage

    def dilation():
        images = noise(sized((BATCH, 1, 1024, 1024)), False, 0)
        x = cupy.asarray(images)
        ours = partial(volmorph.grey_dilation, x, 3, axes=(2, 3))
        peer = partial(ndimage.grey_dilation, images, (1, 1, 3, 3))
        return Race(ours, peer, "SciPy", 2500, copy_of(x))

    def distances():
        (side,) = sized((64,))
        masks = porous((BATCH * side, side, side)).reshape(BATCH, side, side, side)
        x = cupy.asarray(masks)

        def peer():
            return [ndimage.distance_transform_edt(mask) for mask in masks]

        return Race(partial(edt32, x, axes=(1, 2, 3)), peer, "SciPy", 1000, copy_of(x), close)

    yield f"small batch: grey dilation, 3x3, {BATCH} of 1024²", dilation
    yield f"small batch: EDT, {BATCH} of 64³", distances
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        yield from against_kornia("cuda")
    else:
        print("There is no PyTorch with CUDA, so the rows against kornia are left out")
