find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)

tutti_library(tutti_io files hdf5 data weights import)
target_link_libraries(tutti_io PUBLIC tutti_runtime Threads::Threads
                      PRIVATE HDF5::HDF5 ZLIB::ZLIB nlohmann_json::nlohmann_json)
