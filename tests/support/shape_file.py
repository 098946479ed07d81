"""Files with a published model's shape, written by the benchmarks' own command."""

import subprocess
import sys

import shape_model


def write_shape(name, path, *flags):
    write = [sys.executable, shape_model.__file__, name, path, *flags]
    subprocess.run(write, check=True, capture_output=True)
    return path
