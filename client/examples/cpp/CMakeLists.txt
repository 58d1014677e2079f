cmake_minimum_required(VERSION 3.16)
project(BerthExample LANGUAGES CXX)

find_package(Berth 0.1 REQUIRED)

add_executable(squares squares.cpp)
target_link_libraries(squares PRIVATE Berth::client)

add_executable(queues queues.cpp)
target_link_libraries(queues PRIVATE Berth::protocol)
