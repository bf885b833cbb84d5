# Runs the operators' tests again on the CUDA back end; support/devices.h says how.
if(NOT QFUSE_CUDA)
  return()
endif()

file(GLOB stand_in_sources CONFIGURE_DEPENDS support/gpu/host_*.cpp support/gpu/stand_in.cpp support/gpu/ptx/*.cpp)
add_library(stand_in STATIC ${stand_in_sources})
target_include_directories(stand_in PUBLIC . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(stand_in PUBLIC QFUSE_CUDA_KERNELS="${cuda_kernels}")
target_compile_options(stand_in PRIVATE -O2)
set_target_properties(stand_in PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(test_support PRIVATE stand_in)
target_sources(door_tests PRIVATE cuda/stand_in/blocks_test.cpp cuda/stand_in/queueing_test.cpp)
add_dependencies(test_support qfuse_cuda)

# A copy of libqfuse that finds the stand-in beside it, in the CUDA library's place.
add_library(stand_in_library MODULE support/gpu/entry.cpp reference/numbers.cpp)
target_link_libraries(stand_in_library PRIVATE stand_in)
set_target_properties(stand_in_library PROPERTIES OUTPUT_NAME qfuse_cuda-${PROJECT_VERSION}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)
set(copy ${PROJECT_BINARY_DIR}/stand_in/libqfuse.so.${PROJECT_VERSION_MAJOR})
add_custom_command(OUTPUT ${copy} DEPENDS qfuse stand_in_library COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:qfuse> ${copy})
add_custom_target(qfuse_on_stand_in ALL DEPENDS ${copy})

# qfuse_add_gpu_tests(PROGRAM GPU RUN pattern... [SKIP pattern...] [SKIP_ON_REAL pattern...])
# What runs on the stand-in for Hopper also runs on a real GPU, if there is one.
function(qfuse_add_gpu_tests program gpus)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "RUN;SKIP;SKIP_ON_REAL")
  if(gpus STREQUAL sm_90)
    list(APPEND gpus real)
  endif()
  foreach(gpu ${gpus})
    set(label gpu_stand_in)
    if(gpu STREQUAL real)
      set(label gpu)
      list(APPEND arg_SKIP ${arg_SKIP_ON_REAL})
    endif()
    list(JOIN arg_RUN : run)
    list(JOIN arg_SKIP : skip)
    add_test(NAME cuda.${gpu}.${program} COMMAND ${program} --gtest_brief=1 --gtest_filter=${run}-${skip})
    set_tests_properties(cuda.${gpu}.${program} PROPERTIES
      ENVIRONMENT QFUSE_TEST_GPU=${gpu} LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT 600)
  endforeach()
endfunction()

# A GPU makes no promise of the same bits in another batch, has a tolerance of its own, and keeps what it allocates
# out of the host's reach.
qfuse_add_gpu_tests(kernel_tests sm_90 RUN Norm.* Product.* Quantize.* Codec.*
  SKIP Product.ARowsBits* Norm.Rotates* Quantize.*Rotation*
  SKIP_ON_REAL Product.StaysWithinTheBound* Quantize.MxSaturates* Quantize.TakesTheLargest* Quantize.TheLargestFloats*)
qfuse_add_gpu_tests(door_tests sm_90 RUN OnGpu* CannMatmul.* CannMatmulBias.* CannOverlap.* Nz.*
  PackedScales.Round*)
qfuse_add_gpu_tests(rank_tests sm_90 RUN Plans.* MatmulProperty.* MatmulRanks.*/threads Collectives.Reduce*/threads
  SKIP MatmulRanks.NoValue*)
# Older GPUs differ only in how products are planned.
qfuse_add_gpu_tests(kernel_tests sm_80 RUN Product.* SKIP Product.ARowsBits*)

# The CUDA library's host code, over a fake runtime.
file(GLOB nvidia_sources CONFIGURE_DEPENDS cuda/nvidia/*.cpp ${PROJECT_SOURCE_DIR}/src/cuda/nvidia/*.cpp)
add_executable(nvidia_tests ${nvidia_sources})
target_include_directories(nvidia_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(nvidia_tests PRIVATE CUDA::cublasLt GTest::gtest_main)
target_compile_options(nvidia_tests PRIVATE -O0)
add_test(NAME cuda.nvidia_tests COMMAND nvidia_tests --gtest_brief=1)
set_tests_properties(cuda.nvidia_tests PROPERTIES LABELS gpu_stand_in)
