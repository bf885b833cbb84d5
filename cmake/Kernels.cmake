# Builds the kernels once for each instruction set. Flags reach that build alone, whose code has its own namespace.

# qfuse_kernel_objects(NAMESPACE FOLDER VECTOR_BYTES SOURCE...) makes the target qfuse_kernels_NAMESPACE.
function(qfuse_kernel_objects namespace folder vector_bytes)
  set(target qfuse_kernels_${namespace})
  set(src ${PROJECT_SOURCE_DIR}/src)
  list(TRANSFORM ARGN PREPEND ${src}/cpu/)
  add_library(${target} OBJECT ${ARGN})
  target_include_directories(${target} PRIVATE ${src} ${src}/cpu/isa/${folder} ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(${target} PRIVATE QFUSE_TARGET=${namespace} QFUSE_VECTOR_BYTES=${vector_bytes})
  # GCC 12 warns of its own _mm512_undefined, and spills a tile's sums when it merges them with their later uses.
  target_compile_options(${target} PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized;-fno-tree-coalesce-vars>")
endfunction()

# qfuse_add_kernels(NAMESPACE FOLDER VECTOR_BYTES FLAGS flag... SOURCES file...)
function(qfuse_add_kernels namespace folder vector_bytes)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "FLAGS;SOURCES")
  set(target qfuse_kernels_${namespace})
  qfuse_kernel_objects(${namespace} ${folder} ${vector_bytes} ${arg_SOURCES})
  if(NOT namespace STREQUAL portable)
    # Optimised in every build type: a shared function that was not inlined could be linked into code for older CPUs.
    # Sanitizers would take minutes over these unrolled tiles. They watch the portable build of the same source.
    target_compile_options(${target} PRIVATE ${arg_FLAGS} -O3 -fno-sanitize=all)
  elseif(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_compile_options(${target} PRIVATE -O3)
  endif()
  target_sources(qfuse_core PRIVATE $<TARGET_OBJECTS:${target}>)
  # For the tests, which build the sets that their CPU lacks once more.
  set_property(GLOBAL APPEND PROPERTY qfuse_kernel_sets ${namespace})
  set_target_properties(${target} PROPERTIES
    qfuse_flags "${arg_FLAGS}" qfuse_recipe "${folder};${vector_bytes};${arg_SOURCES}")
endfunction()

function(qfuse_add_instruction_set name vector_bytes)
  file(GLOB shared_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cpu cpu/*/kernels/*.cpp)
  qfuse_add_kernels(${name} ${name} ${vector_bytes} FLAGS ${ARGN} SOURCES ${shared_sources} isa/${name}/matmul.cpp)
endfunction()

qfuse_add_instruction_set(portable 16)

if(QFUSE_PORTABLE_ONLY)
  set(processor "")
else()
  set(processor ${CMAKE_SYSTEM_PROCESSOR})
endif()

if(processor MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  qfuse_add_instruction_set(avx2 32 ${avx2})
  qfuse_add_instruction_set(avx512 64 ${avx512})
  qfuse_add_kernels(avx2_vnni avx2 32 FLAGS ${avx2} -mavxvnni SOURCES isa/x86/matmul_vnni.cpp)
  qfuse_add_kernels(avx512_vnni avx512 64 FLAGS ${avx512} -mavx512vnni SOURCES isa/x86/matmul_vnni.cpp)
  qfuse_add_kernels(avx512_vbmi avx512 64 FLAGS ${avx512} -mavx512vbmi SOURCES isa/avx512/matmul_vbmi.cpp)
  qfuse_add_kernels(avx512_bf16 avx512 64 FLAGS ${avx512} -mavx512vbmi -mavx512bf16
    SOURCES isa/avx512/matmul_bf16.cpp)
  qfuse_add_kernels(avx512_amx avx512 64 FLAGS ${avx512} -mamx-tile -mamx-int8 SOURCES isa/avx512/matmul_amx.cpp)
  target_sources(qfuse_core PRIVATE cpu/isa/entries_x86.cpp)
elseif(processor MATCHES "aarch64|arm64")
  qfuse_add_instruction_set(neon 16)
  qfuse_add_kernels(neon_dot neon 16 FLAGS -march=armv8.2-a+dotprod SOURCES isa/neon/matmul_dotprod.cpp)
  qfuse_add_kernels(neon_i8mm neon 16 FLAGS -march=armv8.2-a+i8mm SOURCES isa/neon/matmul_i8mm.cpp)
  target_sources(qfuse_core PRIVATE cpu/isa/entries_arm.cpp)
else()
  target_sources(qfuse_core PRIVATE cpu/isa/entries_portable.cpp)
endif()
