berth_library(berth_devices
  SOURCES device_file.cpp registry.cpp nvidia/nvidia_plugin.cpp nvidia/smi_report.cpp
          static/static_plugin.cpp
  USES berth_core berth_native pugixml::pugixml
  PRECOMPILE ${BERTH_COMMON_HEADERS})
