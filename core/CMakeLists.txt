# What the command line shares with the daemons.
berth_library(berth_model
  FOLDERS model spec
  USES berth_base berth_proto nlohmann_json::nlohmann_json
  PRECOMPILE ${BERTH_COMMON_HEADERS})

berth_library(berth_core
  FOLDERS check inspection node repair scheduler
  USES berth_model
  PRECOMPILE ${BERTH_COMMON_HEADERS})

add_subdirectory(views)
