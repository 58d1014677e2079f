berth_library(berth_core
  SOURCES accounts.cpp amounts.cpp capacity.cpp constraint.cpp device_choice.cpp encoding.cpp ids.cpp inheritance.cpp invariants.cpp
          job_spec.cpp promises.cpp room.cpp shell_context.cpp stages.cpp surroundings.cpp tensorboard.cpp text.cpp training.cpp unicode.cpp users.cpp
          inspection/node_inspection.cpp inspection/scheduler_inspection.cpp
          node/device_states.cpp node/disk_filler.cpp node/environment.cpp node/host_variables.cpp node/service_faults.cpp
          node/image_library.cpp node/inventory.cpp
          node/kept_outputs.cpp node/node.cpp node/node_devices.cpp node/node_link.cpp
          node/node_preparation.cpp node/process_shares.cpp node/recovery.cpp
          repair/node_repair.cpp repair/restore.cpp
          scheduler/packing/node_choice.cpp scheduler/packing/node_states.cpp scheduler/packing/packer.cpp
          scheduler/packing/ranking.cpp scheduler/packing/task_mix.cpp scheduler/packing/valuation.cpp
          scheduler/best_fit.cpp scheduler/bundle.cpp scheduler/catalog.cpp scheduler/claim.cpp scheduler/clearing.cpp
          scheduler/explain.cpp scheduler/ledger.cpp scheduler/node_sizes.cpp scheduler/queries.cpp
          scheduler/priority.cpp scheduler/reservation.cpp scheduler/shares.cpp scheduler/wait_queue.cpp
          scheduler/statistics.cpp scheduler/tokens.cpp
          scheduler/bounds.cpp scheduler/history_shares.cpp scheduler/privacy.cpp
          scheduler/lookups.cpp scheduler/reinstatement.cpp scheduler/request_hash.cpp
          scheduler/job.cpp scheduler/job_adoption.cpp scheduler/job_claims.cpp scheduler/job_events.cpp scheduler/job_pool.cpp
          scheduler/job_executors.cpp scheduler/job_launch.cpp scheduler/job_records.cpp scheduler/job_stages.cpp
          scheduler/scheduler.cpp scheduler/scheduler_admin.cpp scheduler/scheduler_adoption.cpp
          scheduler/scheduler_clients.cpp scheduler/scheduler_submissions.cpp
          scheduler/scheduler_dependencies.cpp
          scheduler/scheduler_dispatch.cpp scheduler/scheduler_executors.cpp
          scheduler/scheduler_endpoints.cpp scheduler/scheduler_listings.cpp scheduler/scheduler_nodes.cpp
          scheduler/scheduler_preemption.cpp scheduler/scheduler_reasons.cpp
          scheduler/scheduler_pools.cpp scheduler/scheduler_relay.cpp scheduler/scheduler_reservations.cpp
          scheduler/scheduler_restore.cpp scheduler/scheduler_returns.cpp
  USES berth_proto fmt::fmt nlohmann_json::nlohmann_json ${UTF8PROC_ARCHIVE}
  PRECOMPILE ${BERTH_COMMON_HEADERS})

add_subdirectory(views)
