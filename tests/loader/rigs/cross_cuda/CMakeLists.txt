# The CUDA plugin for a GB10, and for the target that is so easily mistaken for it.
cmake_minimum_required(VERSION 3.22)
project(cross_cuda VERSION 0.1.0 LANGUAGES C)
include(../../../../abi/cmake/SparkplugPlugin.cmake)

set(SPK_CUDA_TARGETS "120a;121a" CACHE STRING "")
add_subdirectory(../../../../plugins/cuda cuda)

# The kernels take minutes, and their device code is the same whatever the host. So unless WHOLE is
# set, one file stands for them, beside all of the host's C.
if(NOT WHOLE)
  foreach(plugin cuda-sm120a cuda-sm121a)
    get_target_property(sources ${plugin} SOURCES)
    list(FILTER sources EXCLUDE REGEX "\\.cu$")
    list(APPEND sources "${CMAKE_CURRENT_SOURCE_DIR}/../../../../plugins/cuda/kernels/indexer.cu")
    set_target_properties(${plugin} PROPERTIES SOURCES "${sources}")
    get_target_property(options ${plugin} LINK_OPTIONS)
    list(REMOVE_ITEM options LINKER:--no-undefined)
    set_target_properties(${plugin} PROPERTIES LINK_OPTIONS "${options}")
  endforeach()
endif()
