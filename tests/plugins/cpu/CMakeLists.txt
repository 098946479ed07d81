set(executor "${PROJECT_SOURCE_DIR}/plugins/cpu")
add_library(cpu_rig STATIC rig.c "${executor}/pool.c" "${executor}/cores.c" "${executor}/quota.c")
target_include_directories(cpu_rig PUBLIC "${PROJECT_SOURCE_DIR}/plugins")
target_link_libraries(cpu_rig PUBLIC spk_loader PkgConfig::CHECK PkgConfig::HWLOC Threads::Threads)

foreach(name IN ITEMS pool cores indices matmul)
  spk_add_test(test_${name} SOURCES test_${name}.c LIBRARIES cpu_rig)
endforeach()

# For tests/models/test_perplexity.py.
spk_add_test_program(write_logits SOURCES write_logits.c LIBRARIES spk_core)

# On an ARM host the tests above, the conformance tests and tests/models run these plugins natively.
if(TARGET cpu-avx2 AND NOT CMAKE_CROSSCOMPILING AND NOT SPK_SANITIZE)
  spk_add_python_test(test_arm.py)
  set_tests_properties(test_arm PROPERTIES FIXTURES_REQUIRED aarch64 RESOURCE_LOCK aarch64)
endif()
spk_sanitize_in_ci(address TESTS test_indices test_matmul NEEDS cpu-avx512 cpu-armv9)
spk_sanitize_in_ci(thread TESTS test_pool)
