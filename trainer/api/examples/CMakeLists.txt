cmake_minimum_required(VERSION 3.20)
project(TuttiExamples LANGUAGES CXX)

find_package(Tutti REQUIRED)
find_package(Threads REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE Tutti::tutti)

add_executable(predict predict.cpp)
target_link_libraries(predict PRIVATE Tutti::tutti Threads::Threads)
