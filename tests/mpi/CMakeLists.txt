add_executable(tutti_stalling_job stalling_job.cpp)
set_target_properties(tutti_stalling_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(tutti_stalling_job PRIVATE tutti_mpi)
add_dependencies(tutti_tests tutti_stalling_job)

# The program with the MPICH that tests/fetch-mpich.sh has unpacked. Only runtime/mpi knows which MPI it has.
set(mpich ${PROJECT_BINARY_DIR}/mpich/usr)
file(GLOB mpich_library ${mpich}/lib/*/libmpich.so)
if(mpich_library)
  get_target_property(sources tutti_mpi SOURCES)
  add_executable(tutti_mpich ${sources} $<TARGET_OBJECTS:tutti>)
  set_target_properties(tutti_mpich PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests UNITY_BUILD
                        ${TUTTI_UNITY} UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(tutti_mpich SYSTEM PRIVATE ${mpich}/include/${CMAKE_LIBRARY_ARCHITECTURE}/mpich)
  target_compile_definitions(tutti_mpich PRIVATE MPICH_SKIP_MPICXX)
  target_compile_options(tutti_mpich PRIVATE -O0 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  target_link_libraries(tutti_mpich PRIVATE tutti_trainer ${mpich_library})
endif()
