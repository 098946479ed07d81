spk_add_test_program(conform SOURCES conform.c LIBRARIES spk_conformance)
add_dependencies(conform cpu-generic)
spk_add_test(test_planted_faults SOURCES test_planted_faults.c LIBRARIES spk_conformance)
add_dependencies(test_planted_faults cpu-generic)

# One test for every plugin that is built in a folder or below it.
function(spk_add_conformance_tests folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "MODULE_LIBRARY" AND NOT target MATCHES "^rpc-") # those need a worker
      spk_add_command_test(conform_${target} conform "$<TARGET_FILE:${target}>" --hardware -t 2)
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    spk_add_conformance_tests("${inner}")
  endforeach()
endfunction()

spk_add_conformance_tests("${PROJECT_SOURCE_DIR}/plugins")
