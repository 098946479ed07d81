# A library, so that `sparkplug probe` is the same tool.
add_library(spk_probe STATIC advice.c bandwidth.c bench.c bench_kernels.c child.c examine.c link.c
                             options.c print.c probe.c)
target_link_libraries(spk_probe PUBLIC spk_loader PRIVATE spk_host_cores spk_conformance)

add_executable(plugin-probe main.c)
target_link_libraries(plugin-probe PRIVATE spk_probe)
