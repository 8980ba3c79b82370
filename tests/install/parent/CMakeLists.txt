# A user's project that builds Tutti as a part of itself.
cmake_minimum_required(VERSION 3.20)
project(Parent LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(Tutti GIT_REPOSITORY ${TUTTI_URL} GIT_TAG ${TUTTI_COMMIT})
FetchContent_MakeAvailable(Tutti)

file(CONFIGURE OUTPUT bystander.cpp CONTENT "int main() {}\n")
add_executable(bystander ${CMAKE_BINARY_DIR}/bystander.cpp)

file(CONFIGURE OUTPUT parent.cpp CONTENT "#include <tutti/tutti.h>
int main(int argc, char** argv) { return argc == 2 && tutti::train(argv[1]).finished ? 0 : 1; }
")
add_executable(parent ${CMAKE_BINARY_DIR}/parent.cpp)
target_link_libraries(parent PRIVATE Tutti::tutti)
