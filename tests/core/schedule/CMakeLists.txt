spk_add_test(test_pages SOURCES test_pages.c LIBRARIES spk_core)
spk_add_python_test(test_memory.py)
spk_add_python_test(test_loading.py)
spk_sanitize_in_ci(thread TESTS test_loading)
