import psutil
from distributed.system import MEMORY_LIMIT

from volmorph.graph.memory.available import memory_limit


def test_it_is_the_limit_that_dask_finds():
    assert memory_limit() == MEMORY_LIMIT


def test_the_least_limit_of_the_control_group_counts(tmp_path):
    for name, text in {"memory.max": "max\n", "memory.high": "4096\n", "memory.low": "0\n"}.items():
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path) == 4096 < psutil.virtual_memory().total
