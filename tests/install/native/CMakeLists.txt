cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES C CXX)

find_package(qfuse 0.1 REQUIRED)

add_executable(program release_0_1.cpp)
target_compile_features(program PRIVATE cxx_std_20)
target_link_libraries(program PRIVATE qfuse::qfuse)

add_executable(cann_program ../cann/release_0_1.c)
target_link_libraries(cann_program PRIVATE qfuse::cann)
