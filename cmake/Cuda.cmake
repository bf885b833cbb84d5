# The optional library that holds all calls to CUDA and cuBLASLt. The rest of the back end is in the core.
if(NOT CMAKE_CROSSCOMPILING)
  find_package(CUDAToolkit 13 QUIET)
endif()
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND TARGET CUDA::cublasLt)
  set(cuda_is_here ON)
else()
  set(cuda_is_here OFF)
endif()
option(QFUSE_CUDA "Build the CUDA back end; needs nvcc and cuBLASLt from CUDA 13" ${cuda_is_here})
if(NOT QFUSE_CUDA)
  return()
elseif(NOT cuda_is_here)
  message(FATAL_ERROR "QFUSE_CUDA is on, but nvcc and cuBLASLt from CUDA 13 or later were not found")
endif()

# A command of its own, as CMake before 3.25.2 does not know nvcc's C++20.
set(nvidia ${PROJECT_SOURCE_DIR}/src/cuda/nvidia)
set(cuda_kernels ${PROJECT_BINARY_DIR}/cuda_kernels.o)
set(strict)
if(CMAKE_COMPILE_WARNING_AS_ERROR)
  set(strict --Werror=all-warnings -Xptxas=--warning-as-error)
endif()
add_custom_command(OUTPUT ${cuda_kernels} DEPENDS ${nvidia}/launch.cu DEPFILE ${cuda_kernels}.d
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} -c ${nvidia}/launch.cu -o ${cuda_kernels} -MD -MF ${cuda_kernels}.d
    -std=c++20 -O2 --threads 2 -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
    # The CPU's constexpr formats and indexing serve the device too, and no two roundings may become one.
    --expt-relaxed-constexpr --fmad=false
    # Later GPUs compile the PTX when they first load it, and the tests run it on the host.
    "-gencode=arch=compute_80,code=[sm_80,compute_80]" "-gencode=arch=compute_90,code=[sm_90,compute_90]" --no-compress
    -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra -Xptxas=--warn-on-spills,--warn-on-local-memory-usage ${strict}
  COMMENT "Building the CUDA kernels for sm_80 and sm_90" VERBATIM)

add_library(qfuse_cuda MODULE ${nvidia}/blas.cpp ${nvidia}/contexts.cpp ${nvidia}/driver.cpp ${cuda_kernels})
target_include_directories(qfuse_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
# A private copy of the runtime cannot clash with the one that the program or PyTorch has.
target_link_libraries(qfuse_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt)
target_link_options(qfuse_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
# Its interface is private, so each version loads its own.
set_target_properties(qfuse_cuda PROPERTIES OUTPUT_NAME qfuse_cuda-${PROJECT_VERSION} INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(qfuse qfuse_cuda)

# The program that tries this library for qfuse::backends(). It lies beside the libraries, where they look for it.
add_executable(qfuse_cuda_probe ${nvidia}/probe/main.cpp)
target_include_directories(qfuse_cuda_probe PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(qfuse_cuda_probe PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(qfuse_cuda_probe PROPERTIES OUTPUT_NAME qfuse_cuda_probe-${PROJECT_VERSION})
add_dependencies(qfuse_cuda qfuse_cuda_probe)
if(SKBUILD)
  install(TARGETS qfuse_cuda_probe RUNTIME DESTINATION qfuse COMPONENT wheel)
else()
  install(TARGETS qfuse_cuda_probe RUNTIME DESTINATION lib)
endif()
