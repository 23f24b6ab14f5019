"""Time a default fit through the public interface only, so that an earlier release can run it too.

``python fit_job.py MODEL DATA.npz...`` prints the seconds for each file of dense X and Y.
"""

import os
import sys
import time

import numpy as np

import mtgraph as mt

clock = time.process_time if os.environ.get("BENCHMARK_CLOCK") == "cpu" else time.perf_counter


def seconds(model, path):
    with np.load(path) as file:
        X, Y = (file[name][file["split"] != 2] for name in "XY")
    start = clock()
    getattr(mt, model)().fit(X, Y)
    return clock() - start


if __name__ == "__main__":
    model, *paths = sys.argv[1:]
    seconds(model, paths[0])  # compiles the kernels
    print(*(seconds(model, path) for path in paths))
