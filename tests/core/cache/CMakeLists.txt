spk_add_test(test_pages SOURCES test_pages.c LIBRARIES spk_core)
