cmake_minimum_required(VERSION 3.22)
if(NOT COMMAND spk_add_plugin)
  project(rpc-rdma VERSION 1.0.0 LANGUAGES C)
  find_package(Sparkplug REQUIRED)
endif()

include(../rpc/RpcPlugin.cmake)
# 1.11 is rdma-core 32, which lists GIDs with their types.
pkg_check_modules(VERBS QUIET IMPORTED_TARGET libibverbs>=1.11)
if(VERBS_FOUND)
  spk_add_plugin(rpc-rdma SOURCES ports.c rail.c ring.c transport.c PRIORITY 10 CAPABILITIES remote
                 LIBRARIES spk_rpc PkgConfig::VERBS)
else()
  spk_leave_out_plugin(rpc-rdma "libibverbs was not found (Debian: libibverbs-dev)")
endif()
