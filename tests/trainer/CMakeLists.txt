# Apart from tutti_tests, because it replaces operator new.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ../io/*.cpp)
add_executable(tutti_trainer_tests ../main.cpp ${sources})
target_link_libraries(tutti_trainer_tests PRIVATE tutti_trainer tutti_formats doctest::doctest ${CMAKE_DL_LIBS})
target_compile_options(tutti_trainer_tests PRIVATE -O0)
tutti_precompile(tutti_trainer_tests)
target_compile_definitions(tutti_trainer_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
set_target_properties(tutti_trainer_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set_property(SOURCE test_doctor.cpp PROPERTY COMPILE_DEFINITIONS TUTTI_RECORDINGS="${PROJECT_SOURCE_DIR}/tests/doctor")
