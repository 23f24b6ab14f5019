"""Time default fits through the public interface only, so that an earlier release can run it too.

``python fit_job.py CLOCK MODEL JOBS.pickle`` prints the seconds for each ``(X, Y, parameters)``.
"""

import pickle
import sys
import time
from pathlib import Path

import mtgraph as mt


def seconds(clock, model, X, Y, parameters):
    """The best of up to three fits in two seconds, as `harness.timed` takes it."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        start = clock()
        model(**parameters).fit(X, Y)
        times.append(clock() - start)
    return min(times)


if __name__ == "__main__":
    clock, model = getattr(time, sys.argv[1]), getattr(mt, sys.argv[2])
    jobs = pickle.loads(Path(sys.argv[3]).read_bytes())
    seconds(clock, model, *jobs[0])  # compiles the kernels
    print(*(seconds(clock, model, *job) for job in jobs))
