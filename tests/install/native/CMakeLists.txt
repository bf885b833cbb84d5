cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES C CXX)

find_package(qfuse 0.1 REQUIRED)

foreach(release 0_1 0_2)
  add_executable(program_${release} release_${release}.cpp)
  target_compile_features(program_${release} PRIVATE cxx_std_20)
  target_link_libraries(program_${release} PRIVATE qfuse::qfuse)

  add_executable(cann_program_${release} ../cann/release_${release}.c)
  target_link_libraries(cann_program_${release} PRIVATE qfuse::cann)
endforeach()
