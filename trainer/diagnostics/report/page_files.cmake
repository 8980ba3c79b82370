# Joins the files in page/ into one string, in a header of the build folder, so that the program needs no data files.
function(tutti_embed_report_page)
  foreach(name style.css elements.js charts.js scores.js sections.js frame.html)
    set(path ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/page/${name})
    cmake_path(GET path STEM stem)
    file(READ ${path} ${stem})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  string(CONFIGURE "${frame}" page @ONLY)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(CONFIGURE OUTPUT ${folder}/trainer/diagnostics/report/page_files.h @ONLY CONTENT
       "#pragma once\n\ninline constexpr const char* kPageHtml = R\"page(@page@)page\";\n")
  set_property(SOURCE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/page.cpp APPEND PROPERTY INCLUDE_DIRECTORIES ${folder})
endfunction()
