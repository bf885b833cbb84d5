find_package(nlohmann_json 3 REQUIRED)

find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(ONEDNN_LIBRARY dnnl REQUIRED)

add_library(bench_common STATIC ceilings.cpp layer.cpp onednn.cpp rounds.cpp)
target_include_directories(bench_common SYSTEM PUBLIC ${ONEDNN_INCLUDE_DIR})
target_link_libraries(bench_common PUBLIC qfuse::cann nlohmann_json::nlohmann_json ${ONEDNN_LIBRARY})
target_compile_options(bench_common PRIVATE -fopenmp)
# conda-forge's oneDNN finds a newer C++ library beside itself when it is loaded.
target_link_options(bench_common PUBLIC -fopenmp LINKER:--allow-shlib-undefined)

add_executable(bench_kernels cann_cases.cpp cann_layer.cpp fused_cases.cpp kernels.cpp matmul_cases.cpp norm_cases.cpp)
target_link_libraries(bench_kernels PRIVATE bench_common)

if(MPI_FOUND)
  add_executable(bench_ranks ranks.cpp)
  target_link_libraries(bench_ranks PRIVATE bench_common MPI::MPI_CXX)
endif()
