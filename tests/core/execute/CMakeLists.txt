spk_add_python_test(test_memory.py)
spk_add_python_test(test_loading.py)
spk_sanitize_in_ci(thread TESTS test_loading)
