berth_library(berth_host
  FOLDERS .
  USES berth_config berth_core berth_native berth_net spdlog::spdlog ${HWLOC_LIBRARY}
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <spdlog/spdlog.h>)
# Its time goes into system calls.
target_compile_options(berth_host PRIVATE $<$<CONFIG:Release>:-O1>)
