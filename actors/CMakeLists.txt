# What both of the scheduler's doors, the socket and HTTP, ask about a caller.
berth_library(berth_standing SOURCES standing.cpp USES berth_client berth_native)

berth_library(berth_actors
  SOURCES credentials.cpp daemon.cpp log.cpp store_actor.cpp
          gateway/gateway.cpp gateway/porter.cpp gateway/revocations.cpp gateway/tls_transport.cpp
          node/container_actor.cpp node/dialer.cpp node/images.cpp node/machine.cpp node/machine_actor.cpp
          node/node_daemon.cpp node/node_manager.cpp node/output_actor.cpp node/surroundings.cpp
          node/disk_guard.cpp node/files_actor.cpp node/process_guard.cpp node/shim_watch.cpp node/sweeper.cpp node/talk.cpp node/witnesses.cpp
          plugin/guard.cpp plugin/plugin_host.cpp plugin/plugin_supervisor.cpp
          scheduler/dns_responder.cpp scheduler/scheduler_daemon.cpp scheduler/settings.cpp
          scheduler/socket_keeper.cpp scheduler/store_watch.cpp
  USES ${LDNS_LIBRARY} berth_standing berth_state berth_native berth_devices berth_config berth_client spdlog::spdlog
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <caf/all.hpp> <caf/io/all.hpp> <spdlog/spdlog.h>)
target_link_libraries(berth_actors PRIVATE CAF::core CAF::io Threads::Threads)
# Actors only pass messages on, and CAF's templates take twice as long to compile at -O2.
target_compile_options(berth_actors PRIVATE $<$<CONFIG:Release>:-O1>)

add_subdirectory(http)
