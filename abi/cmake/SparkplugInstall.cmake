# Installs the SDK: the contract's headers, the support sources, the CMake package and a pkg-config
# file. Every path in them is relative, so that an installation can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Sparkplug")
set(support_folder "${CMAKE_INSTALL_DATADIR}/sparkplug")
set(generated "${CMAKE_BINARY_DIR}/sdk")

install(DIRECTORY "${SPK_INCLUDE_DIR}/sparkplug" TYPE INCLUDE)
install(DIRECTORY "${SPK_ABI_DIR}/support" DESTINATION "${support_folder}")
# For builds without CMake, which cannot be expected to compile those sources.
install(FILES "$<TARGET_FILE:spk_support>" TYPE LIB RENAME libsparkplug-support.a)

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

# The template NAME.pc.in may use to_LIBDIR, to_INCLUDEDIR and to_DATADIR: paths from its folder.
function(spk_install_pkgconfig template)
  foreach(kind LIBDIR INCLUDEDIR DATADIR)
    file(RELATIVE_PATH to_${kind} "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig"
                                  "${CMAKE_INSTALL_FULL_${kind}}")
    string(REGEX REPLACE "/$" "" to_${kind} "${to_${kind}}")
  endforeach()
  get_filename_component(name "${template}" NAME_WLE)
  configure_file("${template}" "${generated}/${name}" @ONLY)
  install(FILES "${generated}/${name}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()
spk_install_pkgconfig("${CMAKE_CURRENT_LIST_DIR}/sparkplug-plugin.pc.in")
