spk_add_plugin(warming SOURCES warming.c CAPABILITIES gpu row-invariant borrow
               OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
spk_wrap_reference(warming)
spk_add_python_test(test_plan.py NEEDS warming)
spk_add_python_test(test_repeatable.py)
spk_add_python_test(test_splits.py)
spk_add_python_test(test_whole_experts.py)
