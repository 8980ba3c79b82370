# The CUDA module's objects, linked without cudart and NCCL: a call to either that has no stand-in does not link.
file(GLOB libraries CONFIGURE_DEPENDS libraries/*.cpp)
add_library(tutti_cuda_on_host MODULE ${libraries})
set_target_properties(tutti_cuda_on_host PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(tutti_cuda_on_host PRIVATE tutti_cuda_host tutti_cuda_kernels_on_host)

file(GLOB tests CONFIGURE_DEPENDS *.cpp)
add_library(tutti_cuda_module_tests OBJECT ${tests})
target_link_libraries(tutti_cuda_module_tests PRIVATE tutti_runtime doctest::doctest)
target_compile_options(tutti_cuda_module_tests PRIVATE -O1)
target_compile_definitions(tutti_cuda_module_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           $<TARGET_PROPERTY:tutti_cuda_host,INTERFACE_COMPILE_DEFINITIONS>
                           TUTTI_STAND_IN_MODULE="$<TARGET_FILE:tutti_cuda_on_host>"
                           TUTTI_GPU_MODULE="${PROJECT_BINARY_DIR}/libtutti_cuda.so")
target_link_libraries(tutti_tests PRIVATE tutti_cuda_module_tests)
add_dependencies(tutti_tests tutti_cuda_on_host)
if(TARGET tutti_cuda)
  add_dependencies(tutti_tests tutti_cuda)
endif()
