# Installs the library, the programs and the SDK. Every path in them is relative, so that an
# installation can be moved. Plugins install themselves, in spk_add_plugin().
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Sparkplug")
set(support_folder "${CMAKE_INSTALL_DATADIR}/sparkplug")
set(generated "${CMAKE_BINARY_DIR}/package")

install(DIRECTORY "${SPK_INCLUDE_DIR}/sparkplug" TYPE INCLUDE)
install(DIRECTORY "${SPK_ABI_DIR}/support" "${PROJECT_SOURCE_DIR}/plugins/example"
        DESTINATION "${support_folder}")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/tools/services" DESTINATION "${support_folder}"
        USE_SOURCE_PERMISSIONS)
# For builds without CMake, which cannot be expected to compile those sources.
install(FILES "$<TARGET_FILE:spk_support>" TYPE LIB RENAME libsparkplug-support.a)

file(RELATIVE_PATH programs_to_library "${CMAKE_INSTALL_FULL_BINDIR}"
                                       "${CMAKE_INSTALL_FULL_LIBDIR}")
foreach(program sparkplug plugin-probe)
  if(TARGET ${program})
    set_target_properties(${program} PROPERTIES INSTALL_RPATH "$ORIGIN/${programs_to_library}")
    install(TARGETS ${program})
  endif()
endforeach()
if(TARGET sparkplug_library)
  install(TARGETS sparkplug_library)
  install(FILES "${PROJECT_SOURCE_DIR}/core/sparkplug.h" TYPE INCLUDE)
endif()

configure_package_config_file("${CMAKE_CURRENT_LIST_DIR}/SparkplugConfig.cmake.in"
  "${generated}/SparkplugConfig.cmake" INSTALL_DESTINATION "${package_folder}"
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR support_folder)
write_basic_package_version_file("${generated}/SparkplugConfigVersion.cmake"
                                 COMPATIBILITY SameMajorVersion)
install(FILES "${generated}/SparkplugConfig.cmake" "${generated}/SparkplugConfigVersion.cmake"
        DESTINATION "${package_folder}")
foreach(file SparkplugPlugin.cmake SparkplugTargets.cmake CheckInstructions.cmake
             StampCompiler.cmake plugin.map)
  install(FILES "${CMAKE_CURRENT_LIST_DIR}/${file}" DESTINATION "${package_folder}")
endforeach()

foreach(kind LIBDIR INCLUDEDIR DATADIR)
  file(RELATIVE_PATH to_${kind} "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig"
                                "${CMAKE_INSTALL_FULL_${kind}}")
  string(REGEX REPLACE "/$" "" to_${kind} "${to_${kind}}")
endforeach()
foreach(name sparkplug sparkplug-plugin)
  configure_file("${CMAKE_CURRENT_LIST_DIR}/${name}.pc.in" "${generated}/${name}.pc" @ONLY)
  install(FILES "${generated}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endforeach()
