"""Run the benchmarks: ``python -m benchmarks [--write] [module ...]``."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks import report

MODULES = [
    *("inference", "hard_marginals", "hard_modes", "estimates", "decoding", "rules", "guarantees"),
    *("fitting", "directed", "graphs", "hierarchies", "regression", "ranking", "dyadic", "auto"),
    *("boosters", "auto_regressor", "cold_start", "many_targets", "many_rows"),
    *("calibration", "latent", "text", "many_labels", "reading", "scaling", "sweep", "scale_out"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help=f"by default all: {', '.join(MODULES)}")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.csv and .md")
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    missed = 0
    for name in arguments.modules or MODULES:
        # A new process for each, so that none inherits another's memory or threads.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows = process.submit(report.run, name).result()
        missed += (rows["met"] == "no").sum()
        if arguments.write:
            report.write(rows)
    return f"{missed} figures miss their targets." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
