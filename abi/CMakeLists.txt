# The plugin contract, and the sources that each side of it compiles privately.
include(cmake/SparkplugPlugin.cmake)
spk_add_support_library()
