find_package(HDF5 1.10.7 REQUIRED COMPONENTS C HL)
find_package(ZLIB REQUIRED)
find_package(BZip2 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc libdeflate liblz4 liblzf liblzma libzstd libzip libutf8proc)
pkg_check_modules(icu REQUIRED IMPORTED_TARGET icu-i18n icu-uc)
pkg_check_modules(yaml-cpp REQUIRED IMPORTED_TARGET yaml-cpp)

# Apart, so that tests can write files with them.
add_library(tutti_formats INTERFACE)
target_link_libraries(tutti_formats INTERFACE hdf5::hdf5_hl HDF5::HDF5 ZLIB::ZLIB BZip2::BZip2 JPEG::JPEG PNG::PNG
                      PkgConfig::codecs)
if(HDF5_IS_PARALLEL)
  target_link_libraries(tutti_formats INTERFACE MPI::MPI_CXX)  # its headers include mpi.h
endif()

tutti_library(tutti_io files formats/arrays formats/codecs formats/hdf5 formats/netcdf3 formats/zarr formats/reader
              formats/yaml formats/onnx formats/tensorboard formats/metrics console samples loader weights checkpoint
              import inspect)
tutti_precompile(tutti_io)
tutti_unity_build(tutti_io)
target_link_libraries(tutti_io PUBLIC tutti_runtime Threads::Threads
                      PRIVATE tutti_formats PkgConfig::icu PkgConfig::yaml-cpp nlohmann_json::nlohmann_json)
target_compile_definitions(tutti_io PUBLIC TUTTI_VERSION="${PROJECT_VERSION}")
add_subdirectory(formats/onnx_module)
# Where GNU libiconv is installed, as under conda, its header hides glibc's. FindIconv can miss that.
find_library(ICONV_LIBRARY iconv)
if(ICONV_LIBRARY)
  target_link_libraries(tutti_io PRIVATE ${ICONV_LIBRARY})
endif()

# Under sanitizers, optimising this takes longer than running it.
target_compile_options(tutti_io PRIVATE $<$<BOOL:${TUTTI_SANITIZE}>:-O0>)
