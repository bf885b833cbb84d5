find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${sources})
# For the tables of formats and schemes, which are headers alone.
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_native PRIVATE qfuse Python::NumPy ${CMAKE_DL_LIBS})

if(NOT SKBUILD)
  # So that PYTHONPATH=python runs the checkout.
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/qfuse)
  add_executable(bench_call_cost EXCLUDE_FROM_ALL ../bench/call_cost.cpp)
  target_link_libraries(bench_call_cost PRIVATE qfuse)
  return()
endif()

# A wheel cannot hold links, so its library has just one name.
set_property(TARGET qfuse PROPERTY VERSION)
set_property(TARGET qfuse PROPERTY SOVERSION)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
foreach(target _native qfuse qfuse_mpi qfuse_cuda)
  if(TARGET ${target})
    install(TARGETS ${target} LIBRARY DESTINATION qfuse COMPONENT wheel)
  endif()
endforeach()
