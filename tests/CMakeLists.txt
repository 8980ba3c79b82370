find_package(doctest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS support/*.cpp runtime/*.cpp)
add_executable(tutti_tests main.cpp ${sources})
target_link_libraries(tutti_tests PRIVATE tutti_cpu doctest::doctest)
# Tests spend their time in the compiler.
target_compile_options(tutti_tests PRIVATE -O1)
target_compile_definitions(tutti_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

tutti_precompile(tutti_tests)

add_subdirectory(cuda)
tutti_precompile(tutti_cuda_kernels_on_host)
add_subdirectory(trainer)
add_subdirectory(mpi)
add_subdirectory(scale)
add_subdirectory(library)

# tests/fuzz/run.sh and model-file.sh build the fuzzers. This keeps their sources compiling, and gives the linter its flags.
add_library(tutti_fuzz_targets OBJECT fuzz/targets.cpp fuzz/model_file.cpp)
target_link_libraries(tutti_fuzz_targets PRIVATE tutti_runtime tutti_formats nlohmann_json::nlohmann_json)
target_compile_options(tutti_fuzz_targets PRIVATE -O0)
