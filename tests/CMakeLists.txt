# Tests mirror the source tree: Check programs for the C units, pytest files for whole programs.
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)
set(SPK_PYTHON "${CMAKE_BINARY_DIR}/venv/bin/python" CACHE FILEPATH
    "A Python that has tests/requirements.txt")

add_library(spk_test_main STATIC support/main.c)
target_link_libraries(spk_test_main PUBLIC spk_loader PkgConfig::CHECK)
target_compile_definitions(spk_test_main PUBLIC SPK_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                SPK_BUILD_DIR="${CMAKE_BINARY_DIR}")

# Builds that exist only for tests optimize only what computes, as they run for less time than they
# take to compile. The native build is as users get it.
if(SPK_SANITIZE)
  foreach(target spk_base spk_support spk_cpu spk_conformance cpu-generic cpu-avx2 cpu-avx512
                 cpu-armv8 cpu-armv9)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE -O1)
    endif()
  endforeach()
elseif(CMAKE_CROSSCOMPILING)
  foreach(target spk_loader spk_core spk_rpc spk_commands spk_serve)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endif()

# spk_add_command_test(NAME program argument...). Status 77 means "skipped".
function(spk_add_command_test name program)
  if(SPK_SANITIZE)
    if(TARGET ${program})
      set(program "$<TARGET_FILE:${program}>")
    endif()
    list(PREPEND program "${PROJECT_SOURCE_DIR}/tests/sanitize/watch")
  endif()
  add_test(NAME ${name} COMMAND ${program} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

# spk_add_test_program(NAME SOURCES file... [LIBRARIES library...]): build/tests/bin/NAME.
function(spk_add_test_program name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${TEST_SOURCES})
  target_link_libraries(${name} PRIVATE ${TEST_LIBRARIES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/bin")
endfunction()

# The same arguments, for a Check suite (support/test.h).
function(spk_add_test name)
  spk_add_test_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE spk_test_main)
  spk_add_command_test(${name} ${name})
endfunction()

# spk_add_python_test(test_NAME.py [NAME name] [ARGUMENTS argument...]): one pytest file, which
# finds the build through conftest.py.
function(spk_add_python_test file)
  cmake_parse_arguments(TEST "" NAME ARGUMENTS ${ARGN})
  get_filename_component(name "${file}" NAME_WE)
  if(TEST_NAME)
    set(name ${TEST_NAME})
  endif()
  spk_add_command_test(${name} "${SPK_PYTHON}" -m pytest -q -rs -p no:cacheprovider
                       "${CMAKE_CURRENT_SOURCE_DIR}/${file}" ${TEST_ARGUMENTS})
  # Where bytecode is turned off, as in many containers, each test would compile its libraries anew.
  set(environment "SPK_BUILD_DIR=${CMAKE_BINARY_DIR}" PYTHONDONTWRITEBYTECODE=
                  "PYTHONPYCACHEPREFIX=${CMAKE_BINARY_DIR}/pycache")
  set_tests_properties(${name} PROPERTIES WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/tests"
                       ENVIRONMENT "${environment}" TIMEOUT 900)
endfunction()

# For a target that includes support/reference_plugin.h.
function(spk_wrap_reference target)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(${target} PRIVATE SPK_REFERENCE_PATH="$<TARGET_FILE:cpu-generic>")
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(${target} cpu-generic)
endfunction()

# spk_skip_sanitized(REASON test...): tests that mean nothing in a sanitizer build.
function(spk_skip_sanitized reason)
  foreach(test IN LISTS ARGN)
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT "SPK_SKIP_REASON=${test}: ${reason}")
  endforeach()
endfunction()

# spk_sanitize_in_ci(SANITIZER... TESTS test... [NEEDS target...]): in the builds of these
# sanitizers, the tests get the label `ci`, and the target ci_programs builds what they run.
add_custom_target(ci_programs)
add_dependencies(ci_programs sparkplug plugin-probe cpu-generic rpc-tcp)
foreach(tuned cpu-avx2 cpu-armv8)
  if(TARGET ${tuned})
    add_dependencies(ci_programs ${tuned})
  endif()
endforeach()
function(spk_sanitize_in_ci)
  cmake_parse_arguments(CI "" "" "TESTS;NEEDS" ${ARGN})
  if(SPK_SANITIZE IN_LIST CI_UNPARSED_ARGUMENTS)
    set_property(TEST ${CI_TESTS} APPEND PROPERTY LABELS ci)
    foreach(name IN LISTS CI_TESTS CI_NEEDS)
      if(TARGET ${name})
        add_dependencies(ci_programs ${name})
      endif()
    endforeach()
  endif()
endfunction()

add_subdirectory(abi)
add_subdirectory(compatibility)
add_subdirectory(loader)
spk_add_python_test(test_layering.py)
spk_add_python_test(test_registration.py)
add_subdirectory(core/cache)
add_subdirectory(core/execute)
add_subdirectory(core/files)
add_subdirectory(core/generate)
add_subdirectory(core/hub)
add_subdirectory(core/image)
add_subdirectory(core/place)
add_subdirectory(core/model)
add_subdirectory(core/schedule)
add_subdirectory(core/text/chat)
add_subdirectory(core/text/grammar)
add_subdirectory(core/text/template)
add_subdirectory(core/text/tokenizer)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(models)
add_subdirectory(plugins/conformance)
add_subdirectory(plugins/cpu)
add_subdirectory(plugins/cuda)
add_subdirectory(plugins/rpc)
add_subdirectory(sanitize)
add_subdirectory(tools/packaging)
add_subdirectory(tools/serve)
add_subdirectory(tools/sparkplug)
