tutti_library(tutti_runtime base graph ops passes device comm exec)
tutti_precompile(tutti_runtime)
tutti_unity_build(tutti_runtime)
# The simulation of a large job links its own.
set_property(SOURCE comm/value_loops.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(tutti_runtime PUBLIC fmt::fmt PRIVATE ${CMAKE_DL_LIBS})
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE comm/same_job.cpp exec/module_loader.cpp PROPERTY COMPILE_DEFINITIONS TUTTI_VERSION="${PROJECT_VERSION}"
             TUTTI_LIB_FROM_BIN="${lib_from_bin}")

find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
find_path(BLIS_INCLUDE_DIR blis.h PATH_SUFFIXES blis-openmp blis REQUIRED)
find_library(BLIS_LIBRARY blis HINTS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/blis-openmp REQUIRED)
# Not oneDNN's own package file, which in Debian asks for OpenCL's headers.
find_path(DNNL_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

# No unity build: what the compiler inlines into a kernel should not depend on its neighbours.
tutti_library(tutti_cpu cpu)
tutti_precompile(tutti_cpu)
target_include_directories(tutti_cpu SYSTEM PRIVATE ${BLIS_INCLUDE_DIR} ${DNNL_INCLUDE_DIR})
target_link_libraries(tutti_cpu PUBLIC tutti_runtime
                      PRIVATE OpenMP::OpenMP_CXX PkgConfig::hwloc ${BLIS_LIBRARY} ${DNNL_LIBRARY})
# What loops need in order to vectorise. Unlike fast math, none of it reorders sums or assumes that values are finite.
target_compile_options(tutti_cpu PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=fast -Wno-psabi)
# Or where the linker happens to put an inner loop would decide how many cache lines it spans.
target_compile_options(tutti_cpu PRIVATE -falign-functions=64 -falign-loops=32)

tutti_library(tutti_mpi mpi)
tutti_unity_build(tutti_mpi)
target_link_libraries(tutti_mpi PUBLIC tutti_runtime PRIVATE MPI::MPI_CXX)

add_subdirectory(cuda)
