berth_library(berth_devices
  SOURCES device_file.cpp device_work.cpp discovery.cpp known_cards.cpp outsiders.cpp registry.cpp vendor_tool.cpp
          nvidia/driver_files.cpp nvidia/nvidia_plugin.cpp nvidia/nvml_queries.cpp nvidia/nvml_session.cpp
          nvidia/smi_report.cpp nvidia/smi_tool.cpp nvidia/survey.cpp nvidia/tables.cpp
          amd/amd_plugin.cpp amd/kfd_topology.cpp amd/model_names.cpp
          script/device_list.cpp script/json_place.cpp script/script_plugin.cpp
          intel_fpga/aocl_report.cpp intel_fpga/card_files.cpp intel_fpga/intel_fpga_plugin.cpp
          xrt/xclbin.cpp xrt/xrt_plugin.cpp xrt/xrt_report.cpp
          static/static_plugin.cpp
  USES berth_core berth_native nlohmann_json::nlohmann_json pugixml::pugixml
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem>)
# A plugin waits for its vendor's tool, and gains little from the longer compiling of -O2.
target_compile_options(berth_devices PRIVATE $<$<CONFIG:Release>:-O1>)
