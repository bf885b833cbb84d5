add_library(fuzz_support OBJECT input.cpp operands.cpp verdicts.cpp)
target_include_directories(fuzz_support PUBLIC ..)
target_link_libraries(fuzz_support PUBLIC qfuse_core)

# qfuse_add_fuzzer(NAME RUNS SOURCE...) builds NAME.cpp, and makes a test of a short run with a fixed seed.
function(qfuse_add_fuzzer name runs)
  add_executable(${name} ${name}.cpp ${ARGN})
  target_link_libraries(${name} PRIVATE fuzz_support qfuse_doors)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_test(NAME ${name} COMMAND ${name} -seed=1 -runs=${runs} -max_len=256 -len_control=0 -timeout=60 -verbosity=0)
  set_tests_properties(${name} PROPERTIES LABELS fuzz TIMEOUT 300)
endfunction()

qfuse_add_fuzzer(cann_fuzzer 4000 cann_block.cpp cann_call.cpp)
qfuse_add_fuzzer(native_fuzzer 4000)
qfuse_add_fuzzer(meeting_fuzzer 2000 ../support/process.cpp)
