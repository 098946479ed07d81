spk_add_test(test_encoding SOURCES test_encoding.c)
spk_add_test(test_json_floats SOURCES test_json_floats.c)
spk_add_test(test_link_advice SOURCES test_link_advice.c LIBRARIES spk_probe)
spk_add_test(test_admission SOURCES test_admission.c)
add_dependencies(test_admission cpu-generic)

# Test programs then find the plugins as installed programs do, in ../lib/sparkplug.
file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/tests")
file(CREATE_LINK ../lib "${CMAKE_BINARY_DIR}/tests/lib" SYMBOLIC)

add_library(abi_layout OBJECT abi_layout.c)
target_link_libraries(abi_layout PRIVATE spk_support)

spk_add_test_program(loader_tool SOURCES rigs/loader_tool.c LIBRARIES spk_loader)
spk_add_test_program(json_tool SOURCES rigs/json_tool.c LIBRARIES spk_loader)
spk_add_python_test(test_json.py)
spk_sanitize_in_ci(address TESTS test_json NEEDS json_tool)

add_library(wrong_plugin STATIC rigs/wrong_plugin.c)
target_link_libraries(wrong_plugin PRIVATE spk_support)
spk_wrap_reference(wrong_plugin)

add_library(mock_driver MODULE rigs/mock_driver.c)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/driver")

spk_add_python_test(test_devices.py)
spk_add_python_test(test_probe.py)
spk_add_python_test(test_refusals.py)
spk_add_python_test(test_settings.py)
spk_add_python_test(test_abi.py)
spk_add_python_test(test_sdk.py)
spk_skip_sanitized("it links other programs with this build" test_abi test_sdk)

# tools/check-abi reads types from the debug information of the files that define the interface.
file(GLOB interface_sources "${PROJECT_SOURCE_DIR}/core/generate/*.c"
     "${PROJECT_SOURCE_DIR}/core/worker/worker.c")
set_property(SOURCE ${interface_sources} "${PROJECT_SOURCE_DIR}/loader/settings/settings.c"
             TARGET_DIRECTORY spk_core spk_loader APPEND PROPERTY COMPILE_OPTIONS -g)

# A test that requires the fixture aarch64 finds the plugins and plugin-probe in build/aarch64.
if(CMAKE_HOST_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT CMAKE_CROSSCOMPILING
   AND NOT SPK_SANITIZE)
  add_test(NAME cross_build
           COMMAND "${PROJECT_SOURCE_DIR}/tools/cross-build" spk_plugins plugin-probe sparkplug)
  set_tests_properties(cross_build PROPERTIES FIXTURES_SETUP aarch64 TIMEOUT 1200
    ENVIRONMENT "SPK_BUILD_DIR=${CMAKE_BINARY_DIR};SPK_TESTS=ON;SPK_WERROR=${SPK_WERROR}")
  spk_add_python_test(test_cross.py)
  set_tests_properties(test_cross PROPERTIES FIXTURES_REQUIRED aarch64)
endif()
