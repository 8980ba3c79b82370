find_path(SMPI_INCLUDE_DIR smpi.h PATH_SUFFIXES smpi)
find_library(SIMGRID_LIBRARY simgrid)
if(NOT SMPI_INCLUDE_DIR OR NOT SIMGRID_LIBRARY)
  return()
endif()

# smpirun loads it, and calls its main() once for each rank.
add_library(tutti_simulated_step MODULE simulated_step.cpp simulated_rank.cpp
            ${PROJECT_SOURCE_DIR}/runtime/mpi/mpi_transport.cpp ${PROJECT_SOURCE_DIR}/runtime/mpi/point_to_point.cpp)
set_target_properties(tutti_simulated_step PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_include_directories(tutti_simulated_step SYSTEM PRIVATE ${SMPI_INCLUDE_DIR})
target_compile_options(tutti_simulated_step PRIVATE -O1)
target_link_libraries(tutti_simulated_step PRIVATE tutti_trainer nlohmann_json::nlohmann_json ${SIMGRID_LIBRARY})
# Its own MPI_Isend and MPI_Ibarrier go before SimGrid's.
target_link_options(tutti_simulated_step PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
