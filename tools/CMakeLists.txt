add_subdirectory(conformance)
add_subdirectory(plugin-probe)
