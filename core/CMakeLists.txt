berth_library(berth_core
  SOURCES amounts.cpp capacity.cpp device_choice.cpp ids.cpp invariants.cpp job_spec.cpp promises.cpp text.cpp users.cpp
          inspection/node_inspection.cpp inspection/scheduler_inspection.cpp
          node/device_states.cpp node/environment.cpp node/image_library.cpp node/inventory.cpp
          node/node.cpp node/node_devices.cpp node/node_preparation.cpp node/recovery.cpp
          repair/node_repair.cpp repair/restore.cpp
          scheduler/best_fit.cpp scheduler/explain.cpp scheduler/job.cpp scheduler/node_sizes.cpp
          scheduler/packing/node_choice.cpp scheduler/packing/node_states.cpp scheduler/packing/packer.cpp
          scheduler/packing/ranking.cpp scheduler/packing/task_mix.cpp scheduler/packing/valuation.cpp
          scheduler/queries.cpp scheduler/scheduler.cpp scheduler/scheduler_clients.cpp
          scheduler/job_adoption.cpp scheduler/scheduler_admin.cpp scheduler/scheduler_adoption.cpp
          scheduler/scheduler_nodes.cpp scheduler/wait_queue.cpp
  USES berth_proto fmt::fmt nlohmann_json::nlohmann_json
  PRECOMPILE ${BERTH_COMMON_HEADERS})
