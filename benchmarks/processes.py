"""Timing calls and whole commands."""

import os
import subprocess
import sys
import time

from sonofuse.cli.command import FAILED

# A fresh interpreter reports its own peak: a child's `ru_maxrss` starts from that of its parent.
_PEAK = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
_COMMAND = "from sonofuse.cli import main; main()"


def best_time(work, repeats=3, clock=time.perf_counter):
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def run_process(*arguments, code=_COMMAND, **environment):
    """The seconds and the peak MB of a fresh process, by default of a sonofuse command."""
    command = [sys.executable, "-c", f"try: {code}\nfinally: {_PEAK}", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, env=os.environ | environment)
    if done.returncode != FAILED:  # that verdict has done all the work
        done.check_returncode()
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / 1024
