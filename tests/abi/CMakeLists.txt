spk_add_test_program(codec SOURCES codec.c LIBRARIES spk_support)
spk_add_python_test(test_codecs.py)
