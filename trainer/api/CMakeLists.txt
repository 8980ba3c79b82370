include(GNUInstallDirs)

# Everything is inside, and only what tutti.h declares can be seen, so its users need none of Tutti's dependencies.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tutti_api SHARED ${sources})
add_library(Tutti::tutti ALIAS tutti_api)
target_link_libraries(tutti_api PRIVATE tutti_trainer tutti_mpi)
target_compile_features(tutti_api PUBLIC cxx_std_20)
target_include_directories(tutti_api INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Never unloaded, since it may have to end MPI at exit.
target_link_options(tutti_api PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(tutti_api PROPERTIES OUTPUT_NAME tutti EXPORT_NAME tutti VERSION ${PROJECT_VERSION}
                      VISIBILITY_INLINES_HIDDEN ON
                      SOVERSION ${PROJECT_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

install(TARGETS tutti_api EXPORT TuttiTargets)
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY examples TYPE DOC)
