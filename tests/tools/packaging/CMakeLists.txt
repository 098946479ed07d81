spk_add_python_test(test_completion.py)
spk_add_python_test(test_man_pages.py)
spk_add_python_test(test_packages.py)
