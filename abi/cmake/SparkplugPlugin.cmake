# What a plugin's build needs: the contract's headers, the support sources, and spk_add_plugin().
include_guard(GLOBAL)
include(GNUInstallDirs)
include("${CMAKE_CURRENT_LIST_DIR}/SparkplugTargets.cmake")

# Both are abi/ in the source tree. An installed package has set them already.
if(NOT SPK_SDK_INSTALLED)
  get_filename_component(abi_folder "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)
  set(SPK_INCLUDE_DIR "${abi_folder}" CACHE INTERNAL "Holds sparkplug/")
  set(SPK_ABI_DIR "${abi_folder}" CACHE INTERNAL "Holds support/")
endif()

# Keeps compilers/LANGUAGE.h, for C or CUDA, which changes when that compiler does.
function(spk_stamp_compiler language)
  if(TARGET spk_stamp_${language})
    return()
  endif()
  set(stamp "${CMAKE_BINARY_DIR}/compilers/${language}.h")
  set(command "${CMAKE_COMMAND}" "-DCOMPILER=${CMAKE_${language}_COMPILER}" -DLANGUAGE=${language}
              "-DOUTPUT=${stamp}" -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/StampCompiler.cmake")
  execute_process(COMMAND ${command} COMMAND_ERROR_IS_FATAL ANY)
  add_custom_target(spk_stamp_${language} COMMAND ${command} BYPRODUCTS "${stamp}"
                    COMMENT "Checking the ${language} compiler" VERBATIM)
endfunction()

# Makes every C and CUDA object of a folder, and of those below it, depend on its compiler's stamp.
function(spk_follow_compilers folder)
  set(languages C CUDA)
  set(extensions c cu)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    foreach(language extension IN ZIP_LISTS languages extensions)
      get_target_property(sources ${target} SOURCES)
      list(FILTER sources INCLUDE REGEX "\\.${extension}$")
      list(TRANSFORM sources PREPEND "${folder}/" REGEX "^[^/]")
      if(sources AND TARGET spk_stamp_${language})
        add_dependencies(${target} spk_stamp_${language})
        set_property(SOURCE ${sources} TARGET_DIRECTORY ${target} APPEND
                     PROPERTY OBJECT_DEPENDS "${CMAKE_BINARY_DIR}/compilers/${language}.h")
      endif()
    endforeach()
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    spk_follow_compilers("${inner}")
  endforeach()
endfunction()

# Defines spk_support, a static library of support/ whose symbols stay hidden.
function(spk_add_support_library)
  if(TARGET spk_support)
    return()
  endif()
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    message(STATUS "No build type was given, which would leave kernels unoptimized: using Release")
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${SPK_ABI_DIR}/support/*.c")
  add_library(spk_support STATIC ${sources})
  target_include_directories(spk_support PUBLIC "${SPK_INCLUDE_DIR}" "${SPK_ABI_DIR}")
  target_compile_definitions(spk_support PRIVATE _GNU_SOURCE)
  target_link_libraries(spk_support PUBLIC m)
  set_target_properties(spk_support PROPERTIES POSITION_INDEPENDENT_CODE ON
                                               C_VISIBILITY_PRESET hidden)
  spk_stamp_compiler(C)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}"
                 CALL spk_follow_compilers "${CMAKE_SOURCE_DIR}")
endfunction()

# Except under a sanitizer, whose runtime is in the program that loads the target.
function(spk_forbid_undefined_symbols target)
  if(NOT SPK_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

function(spk_print_summary)
  get_property(built GLOBAL PROPERTY SPK_PLUGINS)
  get_property(left_out GLOBAL PROPERTY SPK_PLUGINS_LEFT_OUT)
  if(NOT built)
    list(JOIN left_out "\n" reasons)
    message(FATAL_ERROR "No plugin can be built.\n${reasons}")
  endif()
  list(JOIN built ", " built)
  message(STATUS "Plugins: ${built}")
  foreach(line IN LISTS left_out)
    message(STATUS "Left out: ${line}")
  endforeach()
endfunction()

# Adds a line to one of the lists that the end of the configuration prints.
function(spk_add_to_summary property line)
  get_property(deferred GLOBAL PROPERTY SPK_SUMMARY_DEFERRED)
  if(NOT deferred)
    set_property(GLOBAL PROPERTY SPK_SUMMARY_DEFERRED TRUE)
    cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL spk_print_summary)
  endif()
  string(REPLACE ";" "," line "${line}")
  set_property(GLOBAL APPEND PROPERTY ${property} "${line}")
endfunction()

function(spk_leave_out_plugin name reason)
  spk_add_to_summary(SPK_PLUGINS_LEFT_OUT "${name}: ${reason}")
endfunction()

# Adds the source of the manifest, from the PLUGIN_ arguments of spk_add_plugin.
function(spk_add_manifest name)
  set(keys profile priority capabilities abi.least require.gpu require.pci require.node)
  set(arguments PROFILE PRIORITY CAPABILITIES LEAST_ABI GPU_TARGET PCI_IDS DEVICE_NODES)
  set(lines "")
  foreach(key argument IN ZIP_LISTS keys arguments)
    if(DEFINED PLUGIN_${argument})
      list(JOIN PLUGIN_${argument} " " words)
      string(APPEND lines "    \"${key}=${words}\\n\"\n")
    endif()
  endforeach()
  set(includes "#include \"${CMAKE_BINARY_DIR}/compilers/C.h\"\n")
  if(PLUGIN_GPU_TARGET)
    # Machine code runs under any driver of its toolkit's major version.
    string(APPEND includes "#include \"${CMAKE_BINARY_DIR}/compilers/CUDA.h\"\n")
    string(APPEND lines "    \"require.driver=\" SPK_CUDA_MAJOR \".0\\n\"\n"
                        "    \"toolkit=\" SPK_CUDA_MAJOR \".\" SPK_CUDA_MINOR \"\\n\"\n"
                        "    \"compiler.cuda=\" SPK_CUDA_COMPILER \"\\n\"\n")
  endif()
  # With the flags in the note, the build id changes even where they leave the code as it was.
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  set(flags "")
  foreach(kind C CUDA MODULE_LINKER)
    string(APPEND flags "${CMAKE_${kind}_FLAGS} ${CMAKE_${kind}_FLAGS_${type}} ")
  endforeach()
  string(SHA1 flags "${flags} ${PLUGIN_CPU_FLAGS}")
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${name}-manifest.c")
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [[
/* Written by spk_add_plugin(). */
#include <sparkplug/manifest.h>
@includes@
SPK_MANIFEST("@name@", "@PLUGIN_VERSION@",
@lines@    "compiler=" SPK_C_COMPILER "\nflags=@flags@\n");
]])
  target_sources(${name} PRIVATE "${source}")
endfunction()

# Builds lib/sparkplug/NAME.so with its manifest, and installs it. The arguments are in
# docs/plugins.md. With OUTPUT_DIRECTORY it lands there instead, and is not installed.
function(spk_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 PLUGIN "" "PROFILE;PRIORITY;VERSION;LEAST_ABI;OUTPUT_DIRECTORY"
    "SOURCES;CPU_FLAGS;GPU_TARGET;CAPABILITIES;LIBRARIES;PCI_IDS;DEVICE_NODES")
  if(PLUGIN_UNPARSED_ARGUMENTS OR NOT PLUGIN_SOURCES)
    message(FATAL_ERROR "spk_add_plugin(${name}) needs SOURCES, and does not know "
                        "'${PLUGIN_UNPARSED_ARGUMENTS}'.")
  endif()
  if(NOT PLUGIN_VERSION AND PROJECT_VERSION)
    set(PLUGIN_VERSION "${PROJECT_VERSION}")
  elseif(NOT PLUGIN_VERSION)
    set(PLUGIN_VERSION 0)
  endif()
  spk_add_support_library()
  add_library(${name} MODULE ${PLUGIN_SOURCES})

  if(PLUGIN_PROFILE)
    spk_cpu_profile(${PLUGIN_PROFILE})
    if(NOT PLUGIN_CPU_FLAGS)
      set(PLUGIN_CPU_FLAGS ${PROFILE_FLAGS})
    endif()
    if(PROFILE_INSTRUCTIONS)
      add_custom_command(TARGET ${name} POST_BUILD VERBATIM
        COMMAND "${CMAKE_COMMAND}" "-DOBJDUMP=${CMAKE_OBJDUMP}" "-DPLUGIN=$<TARGET_FILE:${name}>"
                -DPROFILE=${PLUGIN_PROFILE} "-DINSTRUCTIONS=${PROFILE_INSTRUCTIONS}"
                -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CheckInstructions.cmake")
    endif()
  endif()
  if(PLUGIN_GPU_TARGET)
    list(PREPEND PLUGIN_CAPABILITIES gpu)
    set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES OFF)
    spk_stamp_compiler(CUDA)
    add_dependencies(${name} spk_stamp_CUDA)
    foreach(target IN LISTS PLUGIN_GPU_TARGET)
      spk_gpu_target_flag(${target} flag)
      target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flag}>")
    endforeach()
  elseif(PLUGIN_PROFILE)
    list(PREPEND PLUGIN_CAPABILITIES cpu)
  endif()
  list(REMOVE_DUPLICATES PLUGIN_CAPABILITIES)
  spk_add_manifest(${name})

  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:C>:${PLUGIN_CPU_FLAGS}>")
  target_link_libraries(${name} PRIVATE spk_support ${PLUGIN_LIBRARIES})
  set(exports "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map")
  spk_forbid_undefined_symbols(${name})
  target_link_options(${name} PRIVATE LINKER:--build-id=sha1 "LINKER:--version-script=${exports}")
  if(NOT PLUGIN_OUTPUT_DIRECTORY)
    set(PLUGIN_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib/sparkplug")
    install(TARGETS ${name} LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/sparkplug")
    spk_add_to_summary(SPK_PLUGINS ${name})
    if(NOT TARGET spk_plugins)
      add_custom_target(spk_plugins)
    endif()
    add_dependencies(spk_plugins ${name})
  endif()
  set_target_properties(${name} PROPERTIES
    PREFIX "" C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden LINK_DEPENDS "${exports}"
    LIBRARY_OUTPUT_DIRECTORY "${PLUGIN_OUTPUT_DIRECTORY}" INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()
