"""Run a script under an earlier release, which ``MTGRAPH_RELEASE`` names.

That is the release's Python interpreter or its source tree. Figures that need it are skipped if it
is unset.
"""

import os
import subprocess
import sys
from pathlib import Path

RELEASE = os.environ.get("MTGRAPH_RELEASE")


def run_in_release(script, *arguments):
    """What `script` prints. It may use only the public interface that the release had."""
    is_tree = Path(RELEASE).is_dir()
    command = [sys.executable if is_tree else RELEASE, "-P", "-W", "ignore", script, *arguments]
    environment = os.environ | {"PYTHONPATH": RELEASE if is_tree else ""}
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
