# Every path in the installed tree is relative, so the tree can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS qfuse qfuse_cann EXPORT qfuse LIBRARY DESTINATION lib)
foreach(optional qfuse_mpi qfuse_cuda)
  if(TARGET ${optional})
    install(TARGETS ${optional} LIBRARY DESTINATION lib)
  endif()
endforeach()
install(DIRECTORY include/qfuse DESTINATION include PATTERN detail EXCLUDE)

install(EXPORT qfuse NAMESPACE qfuse:: FILE qfuse-config.cmake DESTINATION lib/cmake/qfuse)
write_basic_package_version_file(qfuse-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/qfuse-config-version.cmake DESTINATION lib/cmake/qfuse)

foreach(package qfuse qfuse-cann)
  configure_file(cmake/${package}.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION lib/pkgconfig)
endforeach()

# The CANN names have a tree of their own, so that they never shadow a real toolkit.
install(DIRECTORY src/cann/include DESTINATION lib/qfuse/cann)
install(FILES cmake/set_env.sh DESTINATION lib/qfuse/cann)
set(soname libqfuse.so.${PROJECT_VERSION_MAJOR})
set(links ascendcl acl_rt nnopbase opapi opapi_math opapi_nn opapi_transformer hccl hccl_fwk hcomm c_sec)
list(TRANSFORM links REPLACE "(.+)" "lib\\1.so")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib64)
foreach(link ${links} ${soname})
  file(CREATE_LINK ../../../${soname} ${PROJECT_BINARY_DIR}/lib64/${link} SYMBOLIC)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib64 DESTINATION lib/qfuse/cann)
