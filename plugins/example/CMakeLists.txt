# A third party's plugin. It builds by itself against an installed Sparkplug, and in this tree.
cmake_minimum_required(VERSION 3.22)
project(example VERSION 1.0.0 LANGUAGES C)
if(NOT COMMAND spk_add_plugin)
  find_package(Sparkplug REQUIRED)
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(OPENBLAS QUIET IMPORTED_TARGET openblas)
if(OPENBLAS_FOUND)
  spk_add_plugin(example SOURCES example.c CAPABILITIES cpu partial LIBRARIES PkgConfig::OPENBLAS)
else()
  spk_leave_out_plugin(example "OpenBLAS was not found (Debian: libopenblas-dev)")
endif()
