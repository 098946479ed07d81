"""Copies a GGUF file with only its first layers: real weights, small enough to carry elsewhere.

The text that the result generates is noise, but its logits can be compared between devices.
"""

import argparse
import re
from pathlib import Path

import gguf


def cut(source: Path, target: Path, layers: int) -> None:
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(target, architecture)
    for key, field in reader.fields.items():
        if key.endswith(".block_count"):
            if not 0 < layers < field.contents():
                raise SystemExit(
                    f"{source} has {field.contents()} layers: keep at least 1, not all."
                )
            writer.add_block_count(layers)
        elif not re.fullmatch(r"GGUF\..*|general\.architecture|.*\.nextn_predict_layers", key):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        layer = re.match(r"blk\.(\d+)\.", tensor.name)
        if not layer or int(layer[1]) < layers:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--layers", type=int, default=3, help="how many to keep (3)")
    arguments = parser.parse_args()
    if arguments.target.exists():
        raise SystemExit(f"{arguments.target} exists. Name a new file.")
    cut(arguments.source, arguments.target, arguments.layers)


if __name__ == "__main__":
    main()
