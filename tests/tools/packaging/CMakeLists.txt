spk_add_python_test(test_completion.py)
spk_add_python_test(test_man_pages.py)
spk_add_python_test(test_packages.py)
spk_skip_sanitized("such a build is not packaged" test_completion test_man_pages test_packages)
