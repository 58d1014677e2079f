# Debian's Python, which is the one that sees python3-protobuf.
set(BERTH_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that runs the clients' tests")
foreach(suite examples live_commands manual python_client python_pool)
  add_test(NAME Clients.${suite}
    COMMAND ${BERTH_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${suite}_test.py)
  set_property(TEST Clients.${suite} PROPERTY ENVIRONMENT
    PYTHONPATH=${PROJECT_SOURCE_DIR}/client/python/src BERTH_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
    BERTH_BUILD_TYPE=${CMAKE_BUILD_TYPE})
endforeach()
