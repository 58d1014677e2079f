berth_executable(berth-test-probe SOURCES probe.cpp)
berth_executable(berth-test-rank SOURCES rank.cpp USES nlohmann_json::nlohmann_json)
target_compile_options(berth-test-rank PRIVATE -O0)

add_library(nss_standin MODULE stand_in_directory.cpp)
set_target_properties(nss_standin PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  COMPILE_OPTIONS -O0 LINK_OPTIONS "" LINK_LIBRARIES berth_settings)

berth_executable(berth-cluster-tests
  SOURCES bad_input_test.cpp cluster.cpp crash_test.cpp devices_test.cpp inspect_test.cpp isolation_test.cpp
          full_disk_test.cpp hosts_test.cpp jobs_test.cpp recovery_test.cpp repair_test.cpp
          health_test.cpp interactive_test.cpp bitstreams_test.cpp sharing_test.cpp stopping_test.cpp training_test.cpp up_down_test.cpp
          amd_script_test.cpp fpga_vendors_test.cpp nvidia_test.cpp container_images_test.cpp staging_test.cpp
          connection_memory_test.cpp daemons_test.cpp doctor_test.cpp install_test.cpp library_test.cpp
          late_result_test.cpp names_test.cpp store_health_test.cpp submitter_test.cpp
          accounts_test.cpp crowding_test.cpp fairness_test.cpp guarding_test.cpp privacy_test.cpp text_test.cpp
          fetch_test.cpp grace_test.cpp node_faults_test.cpp output_test.cpp
  USES berth_api berth_test_checkout berth_state berth_native berth_client nlohmann_json::nlohmann_json GTest::gtest_main GTest::gmock
  PRECOMPILE <filesystem> <fmt/format.h> <gmock/gmock.h> <gtest/gtest.h> <nlohmann/json.hpp>
             <proto/records.pb.h>)
target_compile_options(berth-cluster-tests PRIVATE -O0)
add_dependencies(berth-cluster-tests programs berth-test-probe berth-test-rank nss_standin stand-in-nvml)
gtest_discover_tests(berth-cluster-tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST)
