cmake_minimum_required(VERSION 3.22)
if(NOT COMMAND spk_add_plugin)
  project(sparkplug-cpu-generic VERSION 1.0.0 LANGUAGES C)
  find_package(Sparkplug REQUIRED)
endif()

include(../cpu/CpuPlugin.cmake)
spk_add_plugin(cpu-generic SOURCES kernels.c PROFILE generic PRIORITY 0
               CAPABILITIES row-invariant borrow LIBRARIES spk_cpu)
