"""A test file that no CMakeLists.txt names would never run."""

from pathlib import Path

TESTS = Path(__file__).resolve().parent
ONLY_SANITIZED = {"sanitize", "fuzz", "faults"}


def test_ctest_runs_every_python_test_file(build):
    listed = "".join(path.read_text() for path in (build / "tests").rglob("CTestTestfile.cmake"))
    files = [path for path in TESTS.rglob("test_*.py") if path.parent.name not in ONLY_SANITIZED]
    assert files and [path for path in files if f'/{path.name}"' not in listed] == []
