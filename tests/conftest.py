import signal

import pytest
from hypothesis import HealthCheck, settings

from benchmarks import data
from mtgraph.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """`benchmarks.data`, or a skip when the public data sets are not at hand."""
    if data.FOLDER is None or not data.FOLDER.is_dir():
        pytest.skip("MTGRAPH_DATA is not set")
    return data


@pytest.fixture
def interruptible():
    """Ctrl-C raises, even if the tests run in the background, where a shell has it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes under a name, and returns the path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a line of the command in a scratch folder, checks its status, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = main(line.split())
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return run
