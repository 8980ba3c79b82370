# The library keeps MPI, HDF5 and the rest to itself, so its users need none of their headers.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/TuttiTargets.cmake)
