if(CMAKE_CROSSCOMPILING)
  # Debian ships GoogleTest's source beside the library that it built for the host.
  set(BUILD_GMOCK OFF CACHE BOOL "")
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL SYSTEM)
else()
  find_package(GTest REQUIRED)
  find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
endif()
include(GoogleTest)

file(GLOB support_sources CONFIGURE_DEPENDS reference/*.cpp support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC qfuse_doors GTest::gtest_main)
target_compile_options(test_support PRIVATE -O1)
set_target_properties(test_support PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(QFUSE_FUZZERS)
  # Instrumented, the reference would take ten times as long as the library that is under test.
  target_compile_options(test_support PRIVATE -fno-sanitize=all)
endif()
include(support/x86_model/Models.cmake)
if(MPI_FOUND)
  target_compile_definitions(test_support PRIVATE QFUSE_MPIEXEC="${MPIEXEC_EXECUTABLE}")
  add_dependencies(test_support qfuse_mpi)
endif()

# qfuse_add_test_program(NAME FOLDER...) makes one program of the tests in these folders.
function(qfuse_add_test_program name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_support)
  # GoogleTest's headers take longer to compile than most tests, and its macros longer to optimise than to run.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name} PRIVATE -O0 $<$<BOOL:${QFUSE_FUZZERS}>:-fno-sanitize=fuzzer-no-link>)
endfunction()

# The same, and ctest runs them.
function(qfuse_add_tests name)
  qfuse_add_test_program(${name} ${ARGN})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES TEST_FILTER -OnGpu*
    PROPERTIES TIMEOUT 300 LABELS ${name})
endfunction()

qfuse_add_tests(kernel_tests cpu formats)
if(NOT CMAKE_CROSSCOMPILING)
  qfuse_add_tests(door_tests api cann core cuda)
  qfuse_add_tests(rank_tests comm ranks)
  target_link_libraries(rank_tests PRIVATE ${RAPIDCHECK_LIBRARY})
  include(cuda/GpuTests.cmake)

  # Sanitizers inflate stack frames, and stand in for the same functions as the fault tests do.
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_compile_definitions(door_tests PRIVATE QFUSE_SANITIZED)
  else()
    qfuse_add_tests(fault_tests faults)
    target_link_options(fault_tests PRIVATE LINKER:--wrap=posix_memalign,--wrap=free,--wrap=mmap,--wrap=munmap)
  endif()

  qfuse_add_test_program(slow_tests slow)
  set_target_properties(slow_tests PROPERTIES EXCLUDE_FROM_ALL ON)
  target_compile_options(slow_tests PRIVATE -O2)  # They fill and check gigabytes.
endif()
