spk_add_plugin(flawed SOURCES flawed.c flawed_sequences.c PROFILE generic
               CAPABILITIES row-invariant borrow OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
spk_wrap_reference(flawed)
spk_add_plugin(flawed-inexact SOURCES flawed.c flawed_sequences.c PROFILE generic
               CAPABILITIES borrow OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
spk_wrap_reference(flawed-inexact)
target_compile_definitions(flawed-inexact PRIVATE INEXACT)

spk_add_python_test(test_constraints.py)
spk_add_python_test(test_flags.py)
spk_add_python_test(test_measures.py)
spk_add_test_program(with_shape SOURCES with_shape.c LIBRARIES spk_commands)
spk_add_python_test(test_report.py)
spk_add_python_test(test_run.py)
spk_add_python_test(test_terminal.py)
spk_add_python_test(test_verify.py)
spk_sanitize_in_ci(address TESTS test_run NEEDS flawed)
