# Settings, the host description and plugin admission: all that comes before a device is open.
add_subdirectory(base)
pkg_check_modules(INIH REQUIRED IMPORTED_TARGET GLOBAL inih)

add_library(spk_loader STATIC
  admission/admit.c admission/elf.c admission/known_answer.c admission/library.c
  admission/manifest.c admission/verdict.c admission/verdict_gpu.c
  host/file.c host/gpus.c host/host.c host/memory.c host/presets.c host/rdma.c host/sysfs.c
  settings/ini.c settings/keys.c settings/models.c settings/settings.c settings/value.c
  catalog.c devices.c isolate.c key.c sections.c transport.c)
target_compile_definitions(spk_loader PUBLIC SPK_VERSION="${PROJECT_VERSION}"
                                      PRIVATE SPK_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")
target_link_libraries(spk_loader PUBLIC spk_base PkgConfig::INIH ${CMAKE_DL_LIBS})

# Apart, so that only what asks for the kinds of core needs hwloc.
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.4)
add_library(spk_host_cores STATIC host/cores.c)
target_link_libraries(spk_host_cores PUBLIC spk_loader PRIVATE PkgConfig::HWLOC)
