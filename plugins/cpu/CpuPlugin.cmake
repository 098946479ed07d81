# What the CPU plugins share: spk_cpu, which is the executor and the reference kernels, compiled
# once for the architecture's baseline.
include_guard(GLOBAL)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.4)
spk_add_support_library()

get_filename_component(plugins "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)
file(GLOB sources CONFIGURE_DEPENDS "${plugins}/cpu/*.c" "${plugins}/cpu-generic/*.c")
list(FILTER sources EXCLUDE REGEX "/kernels\\.c$")
add_library(spk_cpu OBJECT ${sources})
target_include_directories(spk_cpu PUBLIC "${plugins}")
target_compile_definitions(spk_cpu PUBLIC _GNU_SOURCE)
# Row invariance: a product and a sum are fused where the source says so, and nowhere else.
target_compile_options(spk_cpu PUBLIC -ffp-contract=off -fno-math-errno)
target_link_libraries(spk_cpu PUBLIC spk_support PkgConfig::HWLOC Threads::Threads)
set_target_properties(spk_cpu PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

# Builds cpu-PROFILE from the tuned kernels and the isa.h of the calling folder, unless it is
# for another kind of machine.
function(spk_add_tuned_plugin profile priority)
  spk_cpu_profile(${profile})
  if(NOT PROFILE_MACHINE STREQUAL CMAKE_SYSTEM_PROCESSOR)
    spk_leave_out_plugin(cpu-${profile} "it is for ${PROFILE_MACHINE}")
    return()
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tuned/*.c")
  spk_add_plugin(cpu-${profile} SOURCES ${sources} PROFILE ${profile} PRIORITY ${priority}
                 CAPABILITIES row-invariant borrow LIBRARIES spk_cpu)
  target_include_directories(cpu-${profile} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  if(SPK_SANITIZE)
    target_compile_definitions(cpu-${profile} PRIVATE SPK_SANITIZED)
  endif()
  if(PROFILE_MACHINE STREQUAL "aarch64" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # The kernels are written in the order that fits the registers, which this pass would undo. The
    # second flag is for clang-tidy, which is given GCC's.
    target_compile_options(cpu-${profile} PRIVATE -fno-schedule-insns
                                                  -Wno-ignored-optimization-argument)
  endif()
endfunction()
