# One source tree, built once for each GPU target: cuda-sm121a, cuda-sm90a, ...
cmake_minimum_required(VERSION 3.22)
if(NOT COMMAND spk_add_plugin)
  project(sparkplug-cuda VERSION 1.0.0 LANGUAGES C)
  find_package(Sparkplug REQUIRED)
endif()
include(targets.cmake)

set(SPK_CUDA_TARGETS auto CACHE STRING
    "auto (the GPUs present, or else 121a), none, or a list such as 121a;90a")
spk_choose_cuda_targets(targets reason)
if(NOT targets)
  spk_leave_out_plugin(cuda "${reason}")
  return()
endif()
list(JOIN targets ", " listed)
message(STATUS "CUDA plugins: ${listed} (${reason})")

set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

file(GLOB host_sources CONFIGURE_DEPENDS host/*.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
set(cuda_flags -Xcompiler=-Wall,-Wextra,-Wno-unknown-pragmas -Xfatbin=-compress-all)
if(SPK_WERROR)
  list(APPEND cuda_flags -Werror=all-warnings -Xcompiler=-Werror)
endif()

foreach(target IN LISTS targets)
  set(name cuda-sm${target})
  spk_add_plugin(${name} SOURCES ${host_sources} ${kernel_sources} GPU_TARGET ${target}
                 CAPABILITIES row-invariant borrow PRIORITY 100 LIBRARIES CUDA::cudart_static)
  target_include_directories(${name} PRIVATE kernels/gpu)
  string(REGEX MATCH "^12[0-9][af]" fp4 ${target})
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE SPK_CUDA_FP4=$<BOOL:${fp4}>
                                             SPK_CUDA_WARPGROUPS=$<STREQUAL:${target},90a>)
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
  set_target_properties(${name} PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY None)
endforeach()
