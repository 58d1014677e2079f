foreach(suite api limits live metrics promtool rights safety settings)
  add_test(NAME Http.${suite}
    COMMAND ${BERTH_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${suite}_test.py)
  set_property(TEST Http.${suite} PROPERTY ENVIRONMENT
    PYTHONPATH=${PROJECT_SOURCE_DIR}/client/python/src:${PROJECT_SOURCE_DIR}/tests/client
    BERTH_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} BERTH_TOOLS=${PROJECT_BINARY_DIR}/tools/usr/bin)
  set_property(TEST Http.${suite} PROPERTY SKIP_RETURN_CODE 77)
endforeach()
