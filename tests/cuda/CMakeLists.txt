# Tutti's own CUDA kernels, built by the host's compiler against the launch shim. This needs no CUDA toolkit.
set(kernels ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels)
file(GLOB cuda_sources CONFIGURE_DEPENDS ${kernels}/*.cu)
file(GLOB host_sources CONFIGURE_DEPENDS ${kernels}/*.cpp shim/*.cpp)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_library(tutti_cuda_kernels_on_host STATIC ${cuda_sources} ${host_sources})
target_include_directories(tutti_cuda_kernels_on_host BEFORE PRIVATE shim/include)
target_compile_options(tutti_cuda_kernels_on_host PRIVATE -O1 -Wno-unknown-pragmas)
target_link_libraries(tutti_cuda_kernels_on_host PUBLIC tutti_runtime)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
target_sources(tutti_tests PRIVATE ${test_sources})
target_link_libraries(tutti_tests PRIVATE tutti_cuda_kernels_on_host)

if(TARGET tutti_cuda_host)
  add_subdirectory(stand_in)
endif()
