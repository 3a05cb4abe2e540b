"""Each hot kernel on one thread, against the time to copy its bytes, and whether its assembly has wide arithmetic."""

import os
import re
import tempfile

# Numba shows no assembly for cached code.
os.environ |= {"NUMBA_CACHE_DIR": (_cache := tempfile.TemporaryDirectory()).name, "SONOFUSE_THREADS": "1"}

import sys
import time
from collections import defaultdict
from functools import partial

import numpy as np
from numba.core.dispatcher import Dispatcher

import sonofuse as sf
from benchmarks.pairs import load_pair
from benchmarks.processes import best_time
from benchmarks.tables import print_table
from sonofuse.core.parallel import own_threads

_SAMPLING = ("_interpolate", "_descend", "_probe")  # these read only some of their first array
_PACKED = re.compile(
    r"\bv(?:fn?m(?:add|sub)\d+p[sd]|(?:add|mul|sub|div)p[sd]|p(?:add|mul|min|max)\w+)\s.*%[yz]mm"
)


def _streamed(name, arguments):
    """The bytes that a call must read or write at least once. The chunks of one job share their arrays."""
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    if all(isinstance(bound, int) for bound in arguments[:2]) and arguments[0]:
        return 0
    return sum(array.nbytes for array in arrays[name.endswith(_SAMPLING) :])


@own_threads
def main():
    pair = load_pair("mr101")

    def work():
        sf.characterize(pair.echo)
        return sf.register(pair.echo, pair.scan).scan_on_echo

    work()
    spent, kernels = defaultdict(lambda: np.zeros(2)), {}

    def timed(name, *arguments):
        start = time.perf_counter()
        result = kernels[name](*arguments)
        spent[name] += time.perf_counter() - start, _streamed(name, arguments)
        return result

    for module in [module for name, module in sys.modules.items() if name.startswith("sonofuse.")]:
        for name, value in list(vars(module).items()):
            if isinstance(value, Dispatcher) and value.__module__ == module.__name__:
                kernels[label := f"{module.__name__.removeprefix('sonofuse.')}.{name}"] = value
                setattr(module, name, partial(timed, label))
    work()
    source = np.ones(1 << 26, np.uint8)
    per_byte = best_time(partial(np.copyto, source.copy(), source), 5) / (2 * source.nbytes)
    rows = [
        {
            "Kernel": name,
            "ms": f"{1e3 * seconds:.1f}",
            "Copying its arrays, ms": f"{1e3 * per_byte * moved:.1f}",
            "Packed arithmetic": "yes"
            if _PACKED.search("".join(kernels[name].inspect_asm().values()))
            else "no",
        }
        for name, (seconds, moved) in sorted(spent.items(), key=lambda item: -item[1][0])[:14]
    ]
    print_table("Kernels in one tissue map and one registration", rows)


if __name__ == "__main__":
    main()
