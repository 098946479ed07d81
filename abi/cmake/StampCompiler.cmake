# Run at every build: writes what COMPILER is into the header OUTPUT, if that has changed. A toolkit
# that is replaced in place keeps its path, and often has older dates, so a build tool misses it.
execute_process(COMMAND "${CMAKE_COMMAND}" -E env LC_ALL=C "${COMPILER}" --version
                OUTPUT_VARIABLE banner COMMAND_ERROR_IS_FATAL ANY)
string(SHA1 hash "${banner}")
string(SUBSTRING "${hash}" 0 12 hash)
set(text "#define SPK_${LANGUAGE}_COMPILER \"${hash}\"\n")
if(banner MATCHES "release ([0-9]+)\\.([0-9]+)")
  string(APPEND text "#define SPK_${LANGUAGE}_MAJOR \"${CMAKE_MATCH_1}\"\n"
                     "#define SPK_${LANGUAGE}_MINOR \"${CMAKE_MATCH_2}\"\n")
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT "${text}" @ONLY)
