cmake_minimum_required(VERSION 3.22)
if(NOT COMMAND spk_add_plugin)
  project(rpc-tcp VERSION 1.0.0 LANGUAGES C)
  find_package(Sparkplug REQUIRED)
endif()

include(../rpc/RpcPlugin.cmake)
spk_add_plugin(rpc-tcp SOURCES transport.c CAPABILITIES remote LIBRARIES spk_rpc)
