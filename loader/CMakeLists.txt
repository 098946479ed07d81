# Settings, the host description and plugin admission: all that comes before a device is open.
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(INIH REQUIRED IMPORTED_TARGET GLOBAL inih)

add_library(spk_loader STATIC
  admission/admit.c admission/elf.c admission/known_answer.c admission/library.c
  admission/manifest.c admission/verdict.c admission/verdict_gpu.c
  base/arena.c base/array.c base/bytes.c base/encoding.c base/file.c base/json.c base/report.c
  base/json_parse.c base/json_write.c base/path.c base/threads.c base/words.c
  host/file.c host/gpus.c host/host.c host/memory.c host/presets.c host/rdma.c host/sysfs.c
  settings/ini.c settings/keys.c settings/settings.c settings/value.c
  catalog.c devices.c isolate.c key.c sections.c transport.c)
target_include_directories(spk_loader PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_definitions(spk_loader PUBLIC SPK_VERSION="${PROJECT_VERSION}"
                                      PRIVATE SPK_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")
target_link_libraries(spk_loader PUBLIC spk_support PkgConfig::UTF8PROC PkgConfig::JANSSON
                                        PkgConfig::INIH Threads::Threads ${CMAKE_DL_LIBS})

# Apart, so that only what asks for the kinds of core needs hwloc.
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.4)
add_library(spk_host_cores STATIC host/cores.c)
target_link_libraries(spk_host_cores PUBLIC spk_loader PRIVATE PkgConfig::HWLOC)
