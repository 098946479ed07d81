# What an installation holds beside the plugins, and the packages of it. Every path in it is
# relative, so that it can be moved.
include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
set(data "${CMAKE_INSTALL_DATADIR}")

install(TARGETS sparkplug plugin-probe)
install(TARGETS sparkplug_library LIBRARY COMPONENT runtime NAMELINK_COMPONENT dev)
install(FILES "${PROJECT_SOURCE_DIR}/README.md" "${PROJECT_SOURCE_DIR}/LICENSE" TYPE DOC)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/docs" TYPE DOC)
add_subdirectory(man)

# bash and fish load a completion by its command's name.
foreach(program sparkplug plugin-probe)
  install(FILES completion/sparkplug.bash DESTINATION "${data}/bash-completion/completions"
          RENAME ${program})
  install(FILES completion/sparkplug.fish DESTINATION "${data}/fish/vendor_completions.d"
          RENAME ${program}.fish)
endforeach()
install(FILES completion/sparkplug.zsh DESTINATION "${data}/zsh/site-functions" RENAME _sparkplug)

# Unlike lib/systemd, this is searched under ~/.local too.
install(FILES ../services/sparkplug-serve.service ../services/sparkplug-worker.service
        DESTINATION "${data}/systemd/user")
install(PROGRAMS ../services/sparkplug.sbatch DESTINATION "${data}/sparkplug")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME dev)
include("${PROJECT_SOURCE_DIR}/abi/cmake/SparkplugInstall.cmake")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/plugins/example" DESTINATION "${data}/sparkplug")
install(FILES "${PROJECT_SOURCE_DIR}/core/sparkplug.h" TYPE INCLUDE)
spk_install_pkgconfig(sparkplug.pc.in)

include(packages.cmake)
