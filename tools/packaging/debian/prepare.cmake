# Brings each staged component to Debian's layout, and works out what it depends on. CPack's own
# search for dependencies cannot look in a sysroot, and would have every package run ldconfig.
cmake_policy(VERSION 3.22)
set(scratch "${CPACK_TOPLEVEL_DIRECTORY}/control")
file(WRITE "${scratch}/debian/control" "") # dpkg-shlibdeps insists on one

function(spk_library_dependencies root result)
  file(GLOB_RECURSE binaries "${root}/usr/bin/*" "${root}/usr/*.so" "${root}/usr/*.so.*")
  set(command dpkg-shlibdeps -O)
  if(CPACK_SPK_SYSROOT)
    # No package manager knows the sysroot's libraries, so tools/cross-build lists them.
    if(NOT EXISTS "${CPACK_SPK_SYSROOT}/shlibs")
      message(FATAL_ERROR "${CPACK_SPK_SYSROOT}/shlibs is missing. Build with tools/cross-build.")
    endif()
    set(libraries "${CPACK_SPK_SYSROOT}/usr/lib/${CPACK_SPK_PROCESSOR}-linux-gnu")
    list(APPEND command "-L${CPACK_SPK_SYSROOT}/shlibs" "-l${libraries}")
  endif()
  execute_process(COMMAND ${command} ${binaries} WORKING_DIRECTORY "${scratch}"
                  OUTPUT_VARIABLE found ERROR_VARIABLE complaints RESULT_VARIABLE status)
  if(NOT status EQUAL 0 OR NOT found MATCHES "Depends=([^\n]+)")
    message(FATAL_ERROR "dpkg-shlibdeps, of dpkg-dev, failed (${status}): ${complaints}")
  endif()
  set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

function(spk_prepare_runtime share)
  file(REMOVE "${share}/doc/sparkplug/LICENSE")
  file(RENAME "${share}/zsh/site-functions" "${share}/zsh/vendor-completions")
  file(GLOB pages "${share}/man/*/*")
  if(pages)
    execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
  endif()
  file(WRITE "${scratch}/triggers" "activate-noawait ldconfig\n")
  file(WRITE "${scratch}/shlibs"
       "libsparkplug ${CPACK_PACKAGE_VERSION_MAJOR} sparkplug (>= ${CPACK_PACKAGE_VERSION})\n")
  set(CPACK_DEBIAN_RUNTIME_PACKAGE_CONTROL_EXTRA "${scratch}/triggers" "${scratch}/shlibs"
      PARENT_SCOPE)
endfunction()

foreach(component IN LISTS CPACK_COMPONENTS_ALL)
  string(TOUPPER "CPACK_DEBIAN_${component}_PACKAGE" field)
  set(root "${CPACK_TEMPORARY_DIRECTORY}/${component}")
  file(READ "${CPACK_SPK_LICENSE}" copyright)
  if(component STREQUAL "cuda")
    string(APPEND copyright "\nThe plugins include NVIDIA's CUDA runtime library, which is under "
                            "the licence of\nthe CUDA Toolkit.\n")
  endif()
  file(WRITE "${root}/usr/share/doc/${${field}_NAME}/copyright" "${copyright}")

  set(depends "")
  if(NOT component STREQUAL "dev")
    spk_library_dependencies("${root}" depends)
  endif()
  if(component STREQUAL "runtime")
    spk_prepare_runtime("${root}/usr/share")
  else()
    list(PREPEND depends "sparkplug (= ${CPACK_PACKAGE_VERSION})")
  endif()
  list(JOIN depends ", " ${field}_DEPENDS)
  # Whatever the packager's umask.
  execute_process(COMMAND chmod -R u=rwX,go=rX "${root}" COMMAND_ERROR_IS_FATAL ANY)
endforeach()
