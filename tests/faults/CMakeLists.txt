spk_add_python_test(test_limits.py)
spk_skip_sanitized("shadow memory passes any cap" test_limits)

# Failing calls need ASan's allocator. Other builds only compile them, for warnings and the linter.
add_library(fault_sources OBJECT allocator.c driver.c faults.c scenario.c)
target_link_libraries(fault_sources PUBLIC spk_core)
target_compile_options(fault_sources PRIVATE -fno-builtin)

spk_add_plugin(failing SOURCES failing.c PROFILE generic CAPABILITIES row-invariant borrow
               OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
spk_wrap_reference(failing)

if(SPK_SANITIZE STREQUAL "address")
  spk_add_test_program(fail_each LIBRARIES fault_sources)
  set_target_properties(fail_each PROPERTIES ENABLE_EXPORTS ON)
  foreach(scenario drafts checkpoint quantized layers tensors worker)
    spk_add_python_test(test_failing_calls.py NAME failing_${scenario} ARGUMENTS -s -k ${scenario})
    set_tests_properties(failing_${scenario} PROPERTIES TIMEOUT 0) # each run has its own limit
  endforeach()
  spk_sanitize_in_ci(address TESTS failing_drafts failing_worker NEEDS fail_each failing)
endif()
