# What a plugin's build needs: the contract's headers, the support sources, and spk_add_plugin().
include_guard(GLOBAL)
get_filename_component(SPK_ABI_DIR "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE CACHE)

# Defines spk_support, a static library of abi/support/ whose symbols stay hidden.
function(spk_add_support_library)
  if(TARGET spk_support)
    return()
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${SPK_ABI_DIR}/support/*.c")
  add_library(spk_support STATIC ${sources})
  target_include_directories(spk_support PUBLIC "${SPK_ABI_DIR}")
  target_link_libraries(spk_support PUBLIC m)
  set_target_properties(spk_support PROPERTIES POSITION_INDEPENDENT_CODE ON
                                               C_VISIBILITY_PRESET hidden)
endfunction()

# spk_add_plugin(NAME SOURCES file... [PROFILE name] [CPU_FLAGS flag...] [GPU_TARGET 90a]
#                [CAPABILITIES word...] [PRIORITY n] [LIBRARIES library...])
function(spk_add_plugin name)
  cmake_parse_arguments(PLUGIN "" "PROFILE;GPU_TARGET;PRIORITY"
                        "SOURCES;CPU_FLAGS;CAPABILITIES;LIBRARIES" ${ARGN})
  spk_add_support_library()
  add_library(${name} MODULE ${PLUGIN_SOURCES})
  target_link_libraries(${name} PRIVATE spk_support ${PLUGIN_LIBRARIES})
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:C>:${PLUGIN_CPU_FLAGS}>")
  target_link_options(${name} PRIVATE -Wl,--no-undefined -Wl,--exclude-libs,ALL)
  if(PLUGIN_GPU_TARGET)
    set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES OFF)
    target_compile_options(${name} PRIVATE
      "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_${PLUGIN_GPU_TARGET},code=sm_${PLUGIN_GPU_TARGET}>")
  endif()
  set_target_properties(${name} PROPERTIES
    PREFIX "" C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib/sparkplug")
endfunction()
