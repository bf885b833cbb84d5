# Compiles each layer as one file: its parts are small, and the standard headers would take most of the time.
# CMAKE_UNITY_BUILD=OFF compiles each file alone, which shows any that lacks one of the project's own headers.
function(qfuse_unite_layers target)
  if(DEFINED CMAKE_UNITY_BUILD AND NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(${target} PRIVATE <algorithm> <atomic> <chrono> <cmath> <functional> <map> <memory> <mutex>
      <optional> <sstream> <variant> <vector>)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${source})
    string(REGEX MATCH "^[a-z]+" layer ${path})
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${layer})
  endforeach()
endfunction()

# Every call must fit a thread's stack of 64 KiB, so large arrays belong in scratch memory. Sanitizers inflate frames.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_compile_options(-Wframe-larger-than=16384)
endif()

# Everything below the doors.
file(GLOB core_sources CONFIGURE_DEPENDS
  core/*.cpp problem/*.cpp cpu/*.cpp cpu/*/*.cpp comm/*.cpp comm/shm/*.cpp exchange/*.cpp cuda/*.cpp
  devices/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/cpu/isa/[^/]+$")
add_library(qfuse_core STATIC ${core_sources})
qfuse_unite_layers(qfuse_core ${core_sources})
target_include_directories(qfuse_core PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(qfuse_core PUBLIC QFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(qfuse_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

# The native API and the CANN API. The tests link these objects directly, to reach below them too.
file(GLOB_RECURSE door_sources CONFIGURE_DEPENDS api/*.cpp cann/*.cpp)
add_library(qfuse_doors OBJECT ${door_sources})
qfuse_unite_layers(qfuse_doors ${door_sources})
target_include_directories(qfuse_doors PUBLIC cann/include)
target_link_libraries(qfuse_doors PUBLIC qfuse_core)

add_library(qfuse SHARED)
add_library(qfuse::qfuse ALIAS qfuse)
target_link_libraries(qfuse PRIVATE qfuse_doors)
target_include_directories(qfuse PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# Never unloaded, since its threads and fork handlers outlive any dlclose.
target_link_options(qfuse PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(qfuse PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The library with the CANN headers on the include path.
add_library(qfuse_cann INTERFACE)
add_library(qfuse::cann ALIAS qfuse_cann)
set_target_properties(qfuse_cann PROPERTIES EXPORT_NAME cann)
target_link_libraries(qfuse_cann INTERFACE qfuse)
target_include_directories(qfuse_cann INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cann/include> $<INSTALL_INTERFACE:lib/qfuse/cann/include>)

if(MPI_FOUND)
  file(GLOB mpi_sources CONFIGURE_DEPENDS comm/mpi/*.cpp)
  add_library(qfuse_mpi MODULE ${mpi_sources})
  qfuse_unite_layers(qfuse_mpi ${mpi_sources})
  target_link_libraries(qfuse_mpi PRIVATE qfuse_core MPI::MPI_CXX)
  # Its interface is private, so each version loads its own.
  set_target_properties(qfuse_mpi PROPERTIES OUTPUT_NAME qfuse_mpi-${PROJECT_VERSION} INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(qfuse qfuse_mpi)
endif()
