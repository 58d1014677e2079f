berth_library(berth_devices
  FOLDERS .
  USES berth_core berth_native nlohmann_json::nlohmann_json pugixml::pugixml
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem>)
# A plugin waits for its vendor's tool, and gains little from the longer compiling of -O2.
target_compile_options(berth_devices PRIVATE $<$<CONFIG:Release>:-O1>)
