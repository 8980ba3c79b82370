find_package(CLI11 REQUIRED)

tutti_library(tutti_trainer model spec compile run infer diagnostics cli)
tutti_precompile(tutti_trainer)
tutti_unity_build(tutti_trainer)
target_link_libraries(tutti_trainer PUBLIC tutti_io tutti_cpu PRIVATE nlohmann_json::nlohmann_json)
target_link_options(tutti_trainer INTERFACE LINKER:--build-id)  # ranks compare it

# Each of these has a private name that another source in its folder has too.
set_property(SOURCE diagnostics/doctor/json.cpp infer/evaluation_json.cpp
             PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

include(diagnostics/report/page_files.cmake)
tutti_embed_report_page()

add_executable(tutti cli/main.cpp)
target_link_libraries(tutti PRIVATE tutti_trainer tutti_mpi CLI11::CLI11)
set_target_properties(tutti PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(module tutti_cuda tutti_onnx)
  if(TARGET ${module})
    add_dependencies(tutti ${module})
  endif()
endforeach()

# No inner loop of a step is here, so optimising further takes longer than it saves.
if(TUTTI_SANITIZE)
  target_compile_options(tutti_trainer PRIVATE -O0)
else()
  target_compile_options(tutti_trainer PRIVATE $<$<CONFIG:Release>:-O1>)
  target_compile_options(tutti PRIVATE $<$<CONFIG:Release>:-O1>)
endif()

# The Python package finds this build's program from where the link lies.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python/tutti ${PROJECT_BINARY_DIR}/python/tutti SYMBOLIC)

add_subdirectory(api)
