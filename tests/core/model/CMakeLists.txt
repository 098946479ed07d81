spk_add_python_test(test_gguf_files.py)
spk_add_python_test(test_checkpoints.py)
spk_add_python_test(test_gguf_variants.py)
spk_add_test(test_mapping SOURCES test_mapping.c LIBRARIES spk_core)
