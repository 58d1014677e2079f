berth_library(berth_config
  SOURCES daemon_config.cpp job_draft.cpp job_file.cpp plugin_config.cpp yaml_file.cpp
  USES berth_core yaml-cpp
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <functional> <yaml-cpp/yaml.h>)
