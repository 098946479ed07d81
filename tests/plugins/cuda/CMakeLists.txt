# The plugin's own sources, built against an emulator, so that its kernels are tested without a GPU.
enable_language(CXX)
set(plugin "${PROJECT_SOURCE_DIR}/plugins/cuda")
file(GLOB host_sources CONFIGURE_DEPENDS "${plugin}/host/*.c")
file(GLOB kernel_sources CONFIGURE_DEPENDS "${plugin}/kernels/*.cu" emulator/*.cu)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
spk_add_plugin(cuda-emulated SOURCES ${host_sources} ${kernel_sources}
               CAPABILITIES gpu row-invariant borrow
               OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/plugins/cuda")
target_include_directories(cuda-emulated PRIVATE emulator)
target_compile_definitions(cuda-emulated PRIVATE SPK_CUDA_WARPGROUPS=1)
target_compile_options(cuda-emulated PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O1;-fno-strict-aliasing>")
if(NOT CMAKE_CROSSCOMPILING)
  target_compile_options(cuda-emulated PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-march=native>")
endif()
set_target_properties(cuda-emulated PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
