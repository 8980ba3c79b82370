# Joins the files in page/ into a string for each page, in a header of the build folder, so that the program needs no
# data files.
function(tutti_embed_report_page)
  foreach(name style.css elements.js charts.js curves.js residuals.js examples.js scores.js sections.js comparison.js
               frame.html)
    set(path ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/page/${name})
    cmake_path(GET path STEM stem)
    file(READ ${path} ${stem})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  set(scripts "${elements}${charts}${curves}${residuals}${examples}${scores}${sections}")
  string(CONFIGURE "${frame}" run_page @ONLY)
  set(scripts "${elements}${charts}${curves}${comparison}")
  string(CONFIGURE "${frame}" comparison_page @ONLY)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(CONFIGURE OUTPUT ${folder}/trainer/diagnostics/report/page_files.h @ONLY CONTENT [[
#pragma once

inline constexpr const char* kRunHtml = R"page(@run_page@)page";
inline constexpr const char* kComparisonHtml = R"page(@comparison_page@)page";
]])
  set_property(SOURCE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/frame.cpp APPEND PROPERTY INCLUDE_DIRECTORIES ${folder})
endfunction()
