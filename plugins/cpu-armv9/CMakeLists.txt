include(../cpu/CpuPlugin.cmake)
spk_add_tuned_plugin(armv9 30)
