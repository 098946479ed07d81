include(../cpu/CpuPlugin.cmake)
spk_add_tuned_plugin(armv8 20)
