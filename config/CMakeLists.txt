berth_library(berth_config
  SOURCES daemon_config.cpp group_draft.cpp job_draft.cpp job_file.cpp json_text.cpp plugin_config.cpp
          sharing_config.cpp submarine_file.cpp surroundings_draft.cpp training_draft.cpp yaml_file.cpp
  USES berth_core yaml-cpp
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <functional> <yaml-cpp/yaml.h>)
