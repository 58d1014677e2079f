berth_executable(berth-test-probe SOURCES probe.cpp)
berth_executable(berth-test-rank SOURCES rank.cpp USES nlohmann_json::nlohmann_json)
target_compile_options(berth-test-rank PRIVATE -O0)

add_library(nss_standin MODULE stand_in_directory.cpp)
add_library(stand-in-cuda MODULE stand_in_cuda.cpp)
set_target_properties(nss_standin stand-in-cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  COMPILE_OPTIONS -O0 LINK_OPTIONS "" LINK_LIBRARIES berth_settings)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
berth_executable(berth-cluster-tests
  SOURCES cluster.cpp ${tests}
  USES berth_api berth_test_checkout berth_state berth_native berth_client nlohmann_json::nlohmann_json GTest::gtest_main GTest::gmock
  PRECOMPILE <filesystem> <fmt/format.h> <gmock/gmock.h> <gtest/gtest.h> <nlohmann/json.hpp>
             <proto/records.pb.h>)
target_compile_options(berth-cluster-tests PRIVATE -O0)
add_dependencies(berth-cluster-tests programs berth-test-probe berth-test-rank nss_standin stand-in-cuda stand-in-nvml)
gtest_discover_tests(berth-cluster-tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST)
