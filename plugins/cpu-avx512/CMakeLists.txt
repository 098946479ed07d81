include(../cpu/CpuPlugin.cmake)
spk_add_tuned_plugin(avx512 30)
