berth_library(berth_client SOURCES client.cpp requests.cpp USES berth_net)

# The public library: include/berth/. Its time goes into waiting for the scheduler.
berth_library(berth_api
  SOURCES api/client.cpp api/following.cpp api/logs.cpp api/messages.cpp api/processes.cpp
  USES berth_client)
target_compile_options(berth_api PRIVATE -O1)

# The tests build the example against an installation. This only gives clang-tidy its flags.
add_library(berth_example OBJECT EXCLUDE_FROM_ALL examples/cpp/queues.cpp examples/cpp/squares.cpp)
target_link_libraries(berth_example PRIVATE berth_proto)
target_include_directories(berth_example PRIVATE include)

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(BERTH_ARCHIVE_DIR ${CMAKE_INSTALL_LIBDIR}/berth)
set(BERTH_PROTO_DIR ${CMAKE_INSTALL_DATADIR}/berth)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Berth)
# Written out, since exporting the targets would hand Berth's own flags and headers to its users.
configure_package_config_file(BerthConfig.cmake.in BerthConfig.cmake
  INSTALL_DESTINATION ${package_dir}
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR BERTH_ARCHIVE_DIR BERTH_PROTO_DIR)
write_basic_package_version_file(BerthConfigVersion.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS berth_api berth_client berth_net berth_proto
  ARCHIVE DESTINATION ${BERTH_ARCHIVE_DIR} COMPONENT dev)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT dev)
install(FILES ${PROJECT_BINARY_DIR}/proto/model.pb.h ${PROJECT_BINARY_DIR}/proto/wire.pb.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/berth/messages/proto COMPONENT dev)
install(FILES ${PROJECT_SOURCE_DIR}/proto/model.proto ${PROJECT_SOURCE_DIR}/proto/wire.proto
  DESTINATION ${BERTH_PROTO_DIR}/proto COMPONENT dev)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/BerthConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/BerthConfigVersion.cmake
  DESTINATION ${package_dir} COMPONENT dev)
