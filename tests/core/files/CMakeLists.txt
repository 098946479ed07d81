spk_add_test(test_mapping SOURCES test_mapping.c LIBRARIES spk_core)
