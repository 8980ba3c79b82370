# Programs that the library's tests in tests/integration run.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_compile_options(-O1)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

add_executable(tutti_training_host training_host.cpp)
target_link_libraries(tutti_training_host PRIVATE Tutti::tutti MPI::MPI_CXX OpenMP::OpenMP_CXX)
add_executable(tutti_predicting_host predicting_host.cpp)
target_link_libraries(tutti_predicting_host PRIVATE Tutti::tutti Threads::Threads)
add_executable(tutti_fields_host fields_host.cpp)
target_link_libraries(tutti_fields_host PRIVATE Tutti::tutti Threads::Threads)

# For tests/bench/predict.py.
add_executable(tutti_predict_load ../bench/predict_load.cpp)
target_link_libraries(tutti_predict_load PRIVATE Tutti::tutti Threads::Threads)

# Others build these. This gives the linter their flags.
add_library(tutti_library_users OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/trainer/api/examples/train.cpp
            ${PROJECT_SOURCE_DIR}/trainer/api/examples/predict.cpp)
target_link_libraries(tutti_library_users PRIVATE Tutti::tutti)

include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=thread TUTTI_HAS_THREAD_SANITIZER)
if(TUTTI_SANITIZE OR NOT TUTTI_HAS_THREAD_SANITIZER)
  return()
endif()
add_compile_options(-fsanitize=thread -g1)
add_link_options(-fsanitize=thread)

add_executable(tutti_queue_races queue_races.cpp)
target_link_libraries(tutti_queue_races PRIVATE Threads::Threads)

# For thread-sanitizer.sh. All that replicas run is compiled again, and takes the place of the libraries' own copy.
set(patterns trainer/api/predictor.cpp trainer/infer/inference_*.cpp runtime/exec/program.cpp runtime/cpu/*.cpp)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
add_executable(tutti_predictor_races EXCLUDE_FROM_ALL predicting_host.cpp ${sources})
target_link_libraries(tutti_predictor_races PRIVATE tutti_trainer OpenMP::OpenMP_CXX)
target_include_directories(tutti_predictor_races SYSTEM PRIVATE $<TARGET_PROPERTY:tutti_cpu,INCLUDE_DIRECTORIES>
                           $<TARGET_PROPERTY:tutti_api,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_options(tutti_predictor_races PRIVATE LINKER:--allow-multiple-definition)
target_compile_options(tutti_predictor_races PRIVATE -w -Wno-psabi)
set_target_properties(tutti_predictor_races PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
