berth_library(berth_actors
  FOLDERS .
  USES ${LDNS_LIBRARY} berth_host berth_state berth_native berth_devices berth_config berth_client spdlog::spdlog
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <caf/all.hpp> <caf/io/all.hpp> <spdlog/spdlog.h>)
target_link_libraries(berth_actors PRIVATE CAF::core CAF::io Threads::Threads)
# Actors only pass messages on, and CAF's templates take twice as long to compile at -O2.
target_compile_options(berth_actors PRIVATE $<$<CONFIG:Release>:-O1>)
