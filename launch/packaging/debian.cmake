# The target `package` makes a .deb for the distribution that it is built on.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME tutti)
set(CPACK_PACKAGE_CONTACT "Tutti's maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "data-parallel trainer of neural networks on HDF5, netCDF and Zarr data")
set(CPACK_PACKAGE_DESCRIPTION "Tutti trains a model, described in a YAML file, over MPI ranks on CPUs or
GPUs. This package holds the program, its launch scripts and its C++ library.
To use a GPU, also install NVIDIA's CUDA libraries, cuDNN and NCCL.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
# Or else the builder's umask would decide.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
    WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian-staging.cmake)
include(CPack)
