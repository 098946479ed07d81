"""Copies a GGUF file with changes, as another tool would have written it."""

import gguf
import numpy as np


def rewrite_gguf(source, path, keys=(), tensors=lambda all: all):
    """`keys` are set, or with None removed; "*." stands for the architecture's name. `tensors`
    maps the dictionary of the file's float tensors to another."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    changes = {key.replace("*", architecture): value for key, value in dict(keys).items()}
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key not in (*changes, "general.architecture"):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32}
    adders |= {str: writer.add_string, list: writer.add_array}
    for key, value in changes.items():
        if value is not None:
            adders[type(value)](key, value)
    for name, values in tensors({each.name: each.data for each in reader.tensors}).items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
