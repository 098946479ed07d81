# What was written against release 1.0, built from that release's own headers.
set(frozen "${CMAKE_CURRENT_SOURCE_DIR}/1.0")
add_library(frozen_plugin MODULE 1.0/plugin.c 1.0/kernels.c)
target_include_directories(frozen_plugin PRIVATE "${frozen}/include")
target_link_libraries(frozen_plugin PRIVATE m)
set_target_properties(frozen_plugin PROPERTIES PREFIX "" OUTPUT_NAME frozen
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

spk_add_test_program(frozen_program SOURCES 1.0/program.c)
target_include_directories(frozen_program PRIVATE "${frozen}/include")
# By its file, since the target would bring today's headers.
target_link_libraries(frozen_program PRIVATE "$<TARGET_LINKER_FILE:sparkplug_library>")
add_dependencies(frozen_program sparkplug_library)
set_target_properties(frozen_program PROPERTIES BUILD_RPATH "${CMAKE_BINARY_DIR}/lib")

spk_add_python_test(test_release_1_0.py)
