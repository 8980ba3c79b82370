cmake_minimum_required(VERSION 3.20)
project(Tutti VERSION 0.1.0 LANGUAGES C CXX)

option(TUTTI_CUDA "Build the CUDA module if the toolkit, cuDNN and NCCL are found" ON)
option(TUTTI_TESTS "Build the unit tests" OFF)
option(TUTTI_WERROR "Treat compiler warnings as errors" OFF)
option(TUTTI_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

# Inside another project, as through FetchContent, no setting here may reach beyond this folder.
string(COMPARE EQUAL "${PROJECT_SOURCE_DIR}" "${CMAKE_SOURCE_DIR}" top_level)
if(top_level)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  if(top_level)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  else()
    string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")  # unoptimised kernels are of no use
  endif()
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(GNUInstallDirs)
if("$CACHE{CMAKE_INSTALL_DOCDIR}" STREQUAL "")
  set(CMAKE_INSTALL_DOCDIR ${CMAKE_INSTALL_DATAROOTDIR}/doc/tutti)
endif()
# What is installed goes on using the libraries that it was built with, such as a site's MPI.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()
# Conda's compiler cannot use the system's libraries, which CMake would find first.
string(FIND "${CMAKE_CXX_COMPILER}" "$ENV{CONDA_PREFIX}/" conda_position)
if(IS_DIRECTORY "$ENV{CONDA_PREFIX}" AND conda_position EQUAL 0)
  list(APPEND CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
endif()

include_directories(${PROJECT_SOURCE_DIR})
set(host_options -Wall -Wextra -Wpedantic -Wconversion -Wno-sign-conversion $<$<BOOL:${TUTTI_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12")
  list(APPEND host_options -Wno-restrict -Wno-stringop-overflow)  # these misfire inside std::string (GCC bug 105329)
endif()
if(TUTTI_SANITIZE)
  list(APPEND host_options -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS TUTTI_SANITIZE)
  add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")

# This halves the build's time. .ci/lint leaves these headers out, and so still notices a missing include.
function(tutti_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map>
                            <memory> <optional> <set> <span> <string> <variant> <vector> <fmt/core.h>)
endfunction()

# A static library of all the sources under the given folders of the current one.
function(tutti_library name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} STATIC ${sources})
  tutti_precompile(${name})
endfunction()

find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)  # or fmt/core.h lacks fmt::format
endif()
find_package(nlohmann_json REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

add_subdirectory(runtime)
add_subdirectory(io)
add_subdirectory(trainer)
if(TUTTI_TESTS)
  add_subdirectory(tests)
endif()

include(launch/packaging/install.cmake)
if(top_level)
  include(launch/packaging/debian.cmake)
endif()
