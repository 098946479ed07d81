# Tests mirror the source tree: Check programs for the C units, pytest files for whole programs.
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)
set(SPK_PYTHON "${CMAKE_BINARY_DIR}/venv/bin/python" CACHE FILEPATH
    "A Python that has tests/requirements.txt")

add_library(spk_test_main STATIC support/main.c)
target_link_libraries(spk_test_main PUBLIC spk_loader PkgConfig::CHECK)
target_compile_definitions(spk_test_main PUBLIC SPK_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                SPK_BUILD_DIR="${CMAKE_BINARY_DIR}")

# spk_add_test_program(NAME SOURCES file... [LIBRARIES library...]): build/tests/bin/NAME.
function(spk_add_test_program name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${TEST_SOURCES})
  target_link_libraries(${name} PRIVATE ${TEST_LIBRARIES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/bin")
endfunction()

# The same arguments, for a Check suite (support/test.h). Status 77 means "skipped".
function(spk_add_test name)
  spk_add_test_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE spk_test_main)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

# spk_add_python_test(test_NAME.py): one pytest file, which finds the build through conftest.py.
function(spk_add_python_test file)
  get_filename_component(name "${file}" NAME_WE)
  add_test(NAME ${name} COMMAND "${SPK_PYTHON}" -m pytest -q -rs -p no:cacheprovider
                                "${CMAKE_CURRENT_SOURCE_DIR}/${file}"
           WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/tests")
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "SPK_BUILD_DIR=${CMAKE_BINARY_DIR}"
                                          TIMEOUT 900)
endfunction()

add_subdirectory(abi)
add_subdirectory(loader)
add_subdirectory(core/generate)
add_subdirectory(core/hub)
add_subdirectory(core/place)
add_subdirectory(core/model)
add_subdirectory(core/schedule)
add_subdirectory(core/text/chat)
add_subdirectory(core/text/template)
add_subdirectory(core/text/tokenizer)
add_subdirectory(models)
add_subdirectory(plugins/conformance)
add_subdirectory(plugins/cpu)
add_subdirectory(plugins/cuda)
add_subdirectory(plugins/rpc)
add_subdirectory(tools/serve)
add_subdirectory(tools/sparkplug)
