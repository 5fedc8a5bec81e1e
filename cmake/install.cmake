# cmake --install, and a .deb by cpack. An installed tree can be moved.
include(CMakePackageConfigHelpers)

set(verbline_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/verbline)
get_target_property(verbline_type verbline TYPE)

install(TARGETS verbline EXPORT verbline-targets)
install(DIRECTORY include/verbline TYPE INCLUDE)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
if(VERBLINE_BUILD_PROGRAMS)
  file(RELATIVE_PATH verbline_bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  if(BUILD_SHARED_LIBS)
    set_target_properties(verbline-bench PROPERTIES INSTALL_RPATH "$ORIGIN/${verbline_bin_to_lib}")
  endif()
  install(TARGETS verbline-doctor verbline-top verbline-bench)
endif()

install(EXPORT verbline-targets NAMESPACE verbline:: DESTINATION ${verbline_package_dir})
configure_file(cmake/verbline-config.cmake.in verbline-config.cmake @ONLY)
# A program written against one release builds with every later one.
write_basic_package_version_file(verbline-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/rdma-core.cmake
              ${PROJECT_BINARY_DIR}/verbline-config.cmake
              ${PROJECT_BINARY_DIR}/verbline-config-version.cmake
        DESTINATION ${verbline_package_dir})

set(verbline_pc_requires "")
set(verbline_pc_runtime "")
if(NOT BUILD_SHARED_LIBS)
  set(verbline_pc_requires "spdlog libssl libcrypto")
  if(VERBLINE_LINK_RDMA_CORE)
    string(APPEND verbline_pc_requires " librdmacm libibverbs")
  endif()
  set(verbline_pc_runtime "-lstdc++ -lm -ldl")  # for programs in C
endif()
file(RELATIVE_PATH verbline_pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH verbline_prefix_to_headers ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/verbline.pc.in verbline.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/verbline.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "verbline developers" CACHE STRING "The Maintainer field of the .deb")
  set(CPACK_PACKAGE_DESCRIPTION "The C++20 library with its headers, and verbline-doctor, verbline-top and verbline-bench.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-providers, librdmacm1")
  if(NOT BUILD_SHARED_LIBS)
    set(CPACK_DEBIAN_PACKAGE_DEPENDS "libibverbs-dev, librdmacm-dev, libspdlog-dev, libssl-dev")
  endif()
  include(CPack)
endif()
