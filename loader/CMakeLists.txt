# Settings, the host description and plugin admission: all that comes before a device is open.
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)

add_library(spk_loader STATIC base/arena.c base/array.c base/bytes.c base/encoding.c base/file.c
                              base/json.c base/report.c)
target_include_directories(spk_loader PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_definitions(spk_loader PUBLIC SPK_VERSION="${PROJECT_VERSION}")
target_link_libraries(spk_loader PUBLIC spk_support PkgConfig::UTF8PROC PkgConfig::JANSSON
                                        Threads::Threads)
