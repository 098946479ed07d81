spk_add_test(test_group SOURCES test_group.c LIBRARIES spk_core)
