# How the libraries are compiled. Most of the compiler's time goes into the standard library's headers and templates.

# .ci/lint leaves these headers out, and so still notices a missing include. Each target has its own copy, since GCC
# crashes on one that was made at another level of optimisation.
function(tutti_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map>
                            <memory> <optional> <set> <span> <string> <variant> <vector> <fmt/core.h>)
endfunction()

# A static library of the sources under the given folders of the current one, less any main.cpp.
function(tutti_library name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC ${sources})
endfunction()

# Compiles each folder of a target as one unit, so that its sources share their template instances. A name that is
# private to a source must therefore be unique in its folder, or the compiler reports a redefinition.
function(tutti_unity_build target)
  if(NOT TUTTI_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes an included source for a header, whose types should not use an anonymous namespace.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

  # Never built. It gives the linter and editors a compile command for each source.
  if(top_level)
    add_library(${target}_sources OBJECT EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(${target}_sources PRIVATE $<TARGET_PROPERTY:${target},LINK_LIBRARIES>)
    target_compile_definitions(${target}_sources PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
    target_include_directories(${target}_sources SYSTEM PRIVATE
                               $<TARGET_PROPERTY:${target},INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
  endif()
endfunction()
