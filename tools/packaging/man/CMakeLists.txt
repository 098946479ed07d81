# The man pages, whose commands, flags and keys come from the programs' own tables.
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "Left out: the man pages, for which a cross-build needs "
                 "CMAKE_CROSSCOMPILING_EMULATOR")
  return()
endif()

add_executable(fill_page fill_page.c)
target_link_libraries(fill_page PRIVATE spk_commands)
set_target_properties(fill_page PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

string(TIMESTAMP date "%Y-%m-%d" UTC) # SOURCE_DATE_EPOCH, if that is set
set(pages sparkplug.1 plugin-probe.1 sparkplug.ini.5)
foreach(page IN LISTS pages)
  set(path "${CMAKE_CURRENT_BINARY_DIR}/${page}")
  configure_file(${page}.in "${path}.template" @ONLY)
  add_custom_command(OUTPUT "${path}" COMMAND fill_page "${path}.template" "${path}"
                     DEPENDS fill_page "${path}.template" VERBATIM)
  string(REGEX MATCH ".$" section ${page})
  install(FILES "${path}" DESTINATION "${CMAKE_INSTALL_MANDIR}/man${section}")
endforeach()
add_custom_target(spk_man_pages ALL DEPENDS ${pages})
