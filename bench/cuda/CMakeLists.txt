# It borrows the tests' choice of GPU, so that a small run on their stand-in keeps it working.
add_executable(bench_cuda speed.cpp)
target_link_libraries(bench_cuda PRIVATE test_support)
target_compile_options(bench_cuda PRIVATE -O1)
add_test(NAME cuda.sm_90.bench COMMAND bench_cuda)
set_tests_properties(cuda.sm_90.bench PROPERTIES ENVIRONMENT QFUSE_TEST_GPU=sm_90 LABELS gpu_stand_in)
