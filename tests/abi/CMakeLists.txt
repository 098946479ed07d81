spk_add_test_program(codec SOURCES codec.c LIBRARIES spk_support)
spk_add_python_test(test_codecs.py)
spk_add_test(test_validate SOURCES test_validate.c LIBRARIES spk_conformance)
spk_add_test(test_scratch SOURCES test_scratch.c LIBRARIES spk_conformance)
