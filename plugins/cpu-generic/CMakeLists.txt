include(../cpu/CpuPlugin.cmake)
spk_add_plugin(cpu-generic SOURCES kernels.c PROFILE generic PRIORITY 0
               CAPABILITIES row-invariant borrow LIBRARIES spk_cpu)
