add_subdirectory(conformance)
add_subdirectory(plugin-probe)
add_subdirectory(sparkplug)
add_subdirectory(packaging)
