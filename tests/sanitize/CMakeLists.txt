spk_add_test_program(planted SOURCES planted.c LIBRARIES Threads::Threads)
if(SPK_SANITIZE)
  spk_add_python_test(test_reports.py)
  spk_sanitize_in_ci(address thread TESTS test_reports NEEDS planted)
endif()

# The fuzzers share this build. They are guided by the code that parses, and by no arithmetic.
if(SPK_SANITIZE STREQUAL "address")
  foreach(library spk_loader spk_core spk_rpc spk_sorter)
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  file(GLOB checks "${SPK_ABI_DIR}/support/validate*.c" "${SPK_ABI_DIR}/support/graph_copy.c")
  set_property(SOURCE ${checks} TARGET_DIRECTORY spk_support
               APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()
