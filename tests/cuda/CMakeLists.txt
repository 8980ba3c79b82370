# Tutti's own CUDA kernels, built by the host's compiler against the launch shim. This needs no CUDA toolkit.
set(kernels ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels)
set(generated_sources ${PROJECT_SOURCE_DIR}/runtime/cuda/generated)
file(GLOB cuda_sources CONFIGURE_DEPENDS ${kernels}/*.cu ${generated_sources}/*.cu)
file(GLOB host_sources CONFIGURE_DEPENDS ${kernels}/*.cpp ${generated_sources}/*.cpp shim/*.cpp)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_library(tutti_cuda_kernels_on_host STATIC ${cuda_sources} ${host_sources})
target_include_directories(tutti_cuda_kernels_on_host BEFORE PRIVATE shim/include)
target_compile_options(tutti_cuda_kernels_on_host PRIVATE -O1 -Wno-unknown-pragmas -fno-strict-aliasing)
target_link_libraries(tutti_cuda_kernels_on_host PUBLIC tutti_runtime ${CMAKE_DL_LIBS})

# The host's compiler also stands in for NVRTC. With a precompiled header, that takes under 0.1 s a kernel.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(flags -std=c++20 -w -fPIC -fno-gnu-unique -fno-strict-aliasing -ffp-contract=off -fsanitize=alignment
    -fsanitize-undefined-trap-on-error -I${PROJECT_SOURCE_DIR})
file(GLOB included ${generated_sources}/*.cuh ${kernels}/pack_access.cuh ${PROJECT_SOURCE_DIR}/runtime/math/*.h)
set(header ${CMAKE_CURRENT_SOURCE_DIR}/shim/generated_kernel.h)
add_custom_command(OUTPUT ${generated}/header.h.gch DEPENDS ${header} ${included}
                   COMMAND ${CMAKE_COMMAND} -E rm -rf ${generated}
                   COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
                   COMMAND ${CMAKE_CXX_COMPILER} ${flags} -x c++-header ${header} -o ${generated}/header.h.gch
                   COMMAND ${CMAKE_CXX_COMPILER} ${flags} -O1 -DTUTTI_EXTERN= -x c++ ${header} -shared
                           -o ${generated}/functions.so)
target_sources(tutti_cuda_kernels_on_host PRIVATE ${generated}/header.h.gch)
list(JOIN flags " " flags)
set_source_files_properties(shim/compiler.cpp PROPERTIES COMPILE_DEFINITIONS
                            "TUTTI_HOST_COMPILER=\"${CMAKE_CXX_COMPILER} ${flags}\";TUTTI_GENERATED=\"${generated}\"")

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
target_sources(tutti_tests PRIVATE ${test_sources})
target_link_libraries(tutti_tests PRIVATE tutti_cuda_kernels_on_host)

if(TARGET tutti_cuda_host)
  add_subdirectory(stand_in)
endif()
if(TARGET tutti_cudnn)
  add_executable(plan_for_gpu plans/plan_for_gpu.cpp)
  set_target_properties(plan_for_gpu PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(plan_for_gpu PRIVATE tutti_trainer tutti_cudnn tutti_nvrtc)
  target_sources(plan_for_gpu PRIVATE ${generated_sources}/map_plan.cpp ${generated_sources}/map_source.cpp)
endif()
