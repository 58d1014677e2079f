# What the shim shares with the node. It needs nothing that cannot be linked statically.
berth_library(berth_native_base
  SOURCES container_files.cpp control_socket.cpp descriptor_passing.cpp fields.cpp files.cpp process.cpp)
target_compile_options(berth_native_base PRIVATE -ffunction-sections -fdata-sections)

berth_library(berth_native
  SOURCES bpf_filter.cpp cgroup_layout.cpp cgroups.cpp container_folder.cpp crash_point.cpp
          daemon_lock.cpp device_claims.cpp device_holders.cpp devices_controller.cpp
          directory_services.cpp disk.cpp image_cache.cpp image_task.cpp isolation_probe.cpp port_keeper.cpp ports.cpp
          service_manager.cpp shim_launcher.cpp
          spare_cgroups.cpp spare_folders.cpp spawn.cpp task_files.cpp task_folders.cpp trees.cpp trusted_path.cpp
          user_files.cpp users.cpp
  USES berth_native_base libbpf::bpf fmt::fmt
  PRECOMPILE <filesystem> <map> <set> <string> <vector> <fmt/format.h> <tl/expected.hpp>)

berth_executable(berth-shim
  SOURCES shim/control.cpp shim/ending.cpp shim/input.cpp shim/job_process.cpp shim/job_processes.cpp
          shim/main.cpp shim/output.cpp shim/output_file.cpp shim/own_folder.cpp
          shim/port_keeping.cpp shim/process_settings.cpp shim/sessions.cpp shim/supervisor.cpp shim/termination.cpp
  USES berth_native_base)
target_link_options(berth-shim PRIVATE $<$<NOT:$<CONFIG:Sanitize>>:-static> LINKER:--gc-sections)
