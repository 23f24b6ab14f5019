"""Run benchmark modules on one thread, and print their figures."""

import importlib
import os
import sys

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

for name in sys.argv[1:]:
    for figure in importlib.import_module(f"benchmarks.{name}").figures():
        bound = figure.at_least if figure.at_most is None else figure.at_most
        status = "" if bound is None else f"{'meets' if figure.met else 'MISSES'} {bound:g}"
        print(f"{figure.job}: {figure.value:.4g}{figure.unit} {status} {figure.detail}", flush=True)
