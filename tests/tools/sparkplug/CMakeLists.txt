spk_add_plugin(flawed SOURCES flawed.c PROFILE generic CAPABILITIES row-invariant borrow
               LIBRARIES ${CMAKE_DL_LIBS} OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
target_compile_definitions(flawed PRIVATE REFERENCE_PATH="$<TARGET_FILE:cpu-generic>")
add_dependencies(flawed cpu-generic)

spk_add_python_test(test_flags.py)
spk_add_python_test(test_measures.py)
spk_add_python_test(test_run.py)
spk_add_python_test(test_terminal.py)
