berth_library(berth_config
  SOURCES json_text.cpp yaml_file.cpp
  FOLDERS daemon job
  USES berth_model yaml-cpp
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <functional> <yaml-cpp/yaml.h>)
