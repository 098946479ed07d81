spk_add_python_test(test_plan.py)
spk_add_python_test(test_repeatable.py)
spk_add_python_test(test_splits.py)
spk_add_python_test(test_whole_experts.py)
