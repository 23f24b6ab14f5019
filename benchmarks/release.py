"""Run a script under an earlier release, which ``MTGRAPH_RELEASE`` names.

That is the release's Python interpreter or its source tree. Figures that need it are skipped if it
is unset.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import fit_job
from benchmarks.harness import clock

RELEASE = os.environ.get("MTGRAPH_RELEASE")


def run_in_release(script, *arguments):
    """What `script` prints. It may use only the public interface that the release had."""
    is_tree = Path(RELEASE).is_dir()
    command = [sys.executable if is_tree else RELEASE, "-P", "-W", "ignore", script, *arguments]
    environment = os.environ | {"PYTHONPATH": RELEASE if is_tree else ""}
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def fit_times_in_release(model, jobs):
    """The seconds that the model of that name takes for each ``(X, Y, parameters)``."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "jobs.pickle").write_bytes(pickle.dumps(jobs))
        printed = run_in_release(fit_job.__file__, clock.__name__, model, file)
    return list(map(float, printed.split()))
