berth_library(berth_core
  FOLDERS check inspection model node repair scheduler spec
  USES berth_base berth_proto nlohmann_json::nlohmann_json
  PRECOMPILE ${BERTH_COMMON_HEADERS})

add_subdirectory(views)
