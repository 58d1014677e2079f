# The component `runtime`, and the Debian packages. client/CMakeLists.txt has the component `dev`.
include(GNUInstallDirs)

# In one folder, since each finds the others beside itself.
install(TARGETS berth berth-scheduler berth-node berth-shim berth-image recover-inspect berth-sim
  COMPONENT runtime)

function(berth_install_completion shell folder name)
  install(FILES packaging/completion/berth.${shell} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder}
    RENAME ${name} COMPONENT runtime)
endfunction()
berth_install_completion(bash bash-completion/completions berth)
berth_install_completion(zsh zsh/vendor-completions _berth)
berth_install_completion(fish fish/vendor_completions.d berth.fish)

set(doc_dir ${CMAKE_INSTALL_DATADIR}/doc/berth)
install(DIRECTORY docs/ DESTINATION ${doc_dir} COMPONENT runtime)
install(DIRECTORY config/examples DESTINATION ${doc_dir} USE_SOURCE_PERMISSIONS COMPONENT runtime
  PATTERN __pycache__ EXCLUDE)

install(CODE "
  set(SOURCE_DIR [[${PROJECT_SOURCE_DIR}]])
  set(BERTH [[$<TARGET_FILE:berth>]])
  set(VERSION ${PROJECT_VERSION})
  set(BINDIR [[${CMAKE_INSTALL_BINDIR}]])
  set(MANDIR [[${CMAKE_INSTALL_MANDIR}]])"
  SCRIPT cmake/install_generated.cmake COMPONENT runtime)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME berth)
set(CPACK_PACKAGE_CONTACT "Berth maintainers <root@localhost>" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "fault-tolerant scheduler for GPUs and FPGAs")
# So that the install script sees the final prefix.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_ALL runtime dev)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME berth)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION
  "Berth queues jobs and has the kernel let each open only its own devices.
Its daemons can be killed, restarted and upgraded without ending a job.
This package has the command line, both daemons and their systemd units.")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SHLIBDEPS ON)
# procps has the kill with which the node's unit reloads.
set(CPACK_DEBIAN_RUNTIME_PACKAGE_DEPENDS "adduser, init-system-helpers (>= 1.52), procps")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS "crun, skopeo, umoci")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SUGGESTS "bash-completion")
foreach(file conffiles postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_RUNTIME_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/packaging/debian/${file})
endforeach()

set(CPACK_DEBIAN_DEV_PACKAGE_NAME libberth-dev)
set(CPACK_DEBIAN_DEV_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEV_DESCRIPTION
  "The static C++ client library, its headers, its CMake package and the
protocol's definition.")
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "libexpected-dev, libfmt-dev, libprotobuf-dev, libssl-dev")
include(CPack)
