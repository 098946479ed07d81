include(../cpu/CpuPlugin.cmake)
spk_add_tuned_plugin(avx2 20)
