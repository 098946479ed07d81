cmake_minimum_required(VERSION 3.22)
if(NOT COMMAND spk_add_plugin)
  project(sparkplug-cpu-armv8 VERSION 1.0.0 LANGUAGES C)
  find_package(Sparkplug REQUIRED)
endif()

include(../cpu/CpuPlugin.cmake)
spk_add_tuned_plugin(armv8 20)
