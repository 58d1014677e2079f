berth_executable(berth-chaos-job SOURCES job.cpp USES berth_native fmt::fmt)

berth_executable(berth-chaos
  SOURCES ../cluster/cluster.cpp chaos.cpp testbed.cpp
  USES berth_state berth_native berth_client nlohmann_json::nlohmann_json GTest::gmock Threads::Threads)
target_compile_options(berth-chaos PRIVATE -O0)
target_precompile_headers(berth-chaos PRIVATE
  <filesystem> <fmt/format.h> <gmock/gmock.h> <nlohmann/json.hpp> <proto/records.pb.h>)
add_dependencies(berth-chaos programs berth-test-probe berth-chaos-job)

add_test(NAME Chaos.ThePromisesHold COMMAND berth-chaos --faults 50)
add_test(NAME Chaos.WithoutIsolationBreachesAreFound COMMAND berth-chaos --faults 3 --isolation off)
set_tests_properties(Chaos.WithoutIsolationBreachesAreFound PROPERTIES
  PASS_REGULAR_EXPRESSION "promise 4: [0-9.]+ could open the foreign gpu")
set_tests_properties(Chaos.ThePromisesHold Chaos.WithoutIsolationBreachesAreFound PROPERTIES
  SKIP_RETURN_CODE 77)
