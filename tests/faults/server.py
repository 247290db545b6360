"""Runs recipes in forked children, so that thousands of runs pay for the imports once. It needs shim.cpp.

Each line of input is a request in JSON, and is answered by one line.
"""

import ctypes
import gc
import json
import os
import sys
import traceback

import dask
import filelock  # noqa: F401
import tensorstore  # noqa: F401
import yaml

import volmorph
from tests.faults.study import GREY, RECIPE
from volmorph.graph.resume import records

FAULTS = {None: 0, "kill": 1, "full": 2}


def warm_up():
    """Run the job in memory, which starts none of tensorstore's threads. They would not survive a fork."""
    volmorph.save(GREY, "memory://warm/scan.zarr", chunks=8)
    recipe = yaml.safe_load(
        RECIPE.replace("out/", "memory://warm/").replace("scan.zarr", "memory://warm/scan.zarr")
    )
    volmorph.run(recipe)


def child(request, answer):
    shim = ctypes.CDLL(os.environ["LD_PRELOAD"])
    shim.has_struck.restype = ctypes.c_bool
    shim.arm(FAULTS[request.pop("fault")], ctypes.c_long(request.pop("after")))
    try:
        volmorph.run(request.pop("recipe"), **request)
        found = {}
    except BaseException as error:
        found = {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
    os.write(answer, json.dumps({**found, "has_struck": shim.has_struck()}).encode())


def main():
    records._PATIENCE = 0  # so that the nth operation is the same one in each run
    dask.config.set(num_workers=1)
    warm_up()
    gc.freeze()
    gc.disable()
    for line in sys.stdin:
        reading, writing = os.pipe()
        if not (process := os.fork()):
            try:
                child(json.loads(line), writing)
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading) as answer:
            found = json.loads(answer.read() or "{}")
        print(json.dumps({**found, "code": os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])}), flush=True)


if __name__ == "__main__":
    main()
