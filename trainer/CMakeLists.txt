find_package(CLI11 REQUIRED)
pkg_check_modules(yaml-cpp REQUIRED IMPORTED_TARGET yaml-cpp)

# Every folder here, but for the installed library and the modules that are loaded at run time.
file(GLOB folders RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *)
list(FILTER folders EXCLUDE REGEX "\\.|^library$|_module$")
tutti_library(tutti_trainer ${folders})
target_link_libraries(tutti_trainer PUBLIC tutti_io tutti_cpu PRIVATE PkgConfig::yaml-cpp nlohmann_json::nlohmann_json)
target_compile_definitions(tutti_trainer PUBLIC TUTTI_VERSION="${PROJECT_VERSION}")
include(report/page_files.cmake)
tutti_embed_report_page()

add_executable(tutti main.cpp)
target_link_libraries(tutti PRIVATE tutti_trainer tutti_mpi CLI11::CLI11)
set_target_properties(tutti PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TARGET tutti_cuda)
  add_dependencies(tutti tutti_cuda)
endif()
add_subdirectory(onnx_module)

# No inner loop of a step is here, so optimising further takes longer than it saves.
if(TUTTI_SANITIZE)
  target_compile_options(tutti_trainer PRIVATE -O0)
else()
  target_compile_options(tutti_trainer PRIVATE $<$<CONFIG:Release>:-O1>)
  target_compile_options(tutti PRIVATE $<$<CONFIG:Release>:-O1>)
endif()

add_subdirectory(library)
