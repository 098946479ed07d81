spk_add_plugin(flawed SOURCES flawed.c PROFILE generic CAPABILITIES row-invariant borrow
               OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
spk_wrap_reference(flawed)

spk_add_python_test(test_flags.py)
spk_add_python_test(test_measures.py)
spk_add_python_test(test_run.py)
spk_add_python_test(test_terminal.py)
spk_sanitize_in_ci(address TESTS test_run NEEDS flawed)
