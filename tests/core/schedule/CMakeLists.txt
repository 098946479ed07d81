spk_add_test(test_pages SOURCES test_pages.c LIBRARIES spk_core)
spk_add_python_test(test_memory.py)
