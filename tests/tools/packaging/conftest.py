import pytest
from packaging_rigs import run


@pytest.fixture(scope="session")
def runtime(build, tmp_path_factory):
    """A prefix that holds the component `runtime` alone."""
    prefix = tmp_path_factory.mktemp("runtime")
    run("cmake", "--install", build, "--component", "runtime", "--prefix", prefix)
    return prefix
