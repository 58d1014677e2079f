# What the shim shares with the node. It needs nothing that cannot be linked statically.
berth_library(berth_native_base
  SOURCES container/container_files.cpp container/control_socket.cpp
          sys/descriptor_passing.cpp sys/fields.cpp sys/files.cpp sys/process.cpp)
target_compile_options(berth_native_base PRIVATE -ffunction-sections -fdata-sections)

berth_library(berth_native
  SOURCES container/container_folder.cpp container/device_claims.cpp container/shim_launcher.cpp
          container/job_namespaces.cpp container/mount_relay.cpp sys/mounts.cpp
          container/spare_folders.cpp container/task_files.cpp container/task_folders.cpp
          sys/crash_point.cpp sys/daemon_lock.cpp sys/device_holders.cpp sys/directory_services.cpp
          sys/disk.cpp sys/port_keeper.cpp sys/ports.cpp sys/service_manager.cpp sys/spawn.cpp
          sys/trees.cpp sys/trusted_path.cpp sys/user_files.cpp sys/users.cpp
  FOLDERS cgroup images
  USES berth_base berth_native_base libbpf::bpf fmt::fmt
  PRECOMPILE <filesystem> <map> <set> <string> <vector> <fmt/format.h> <tl/expected.hpp>)

berth_executable(berth-shim FOLDERS shim USES berth_native_base)
target_link_options(berth-shim PRIVATE $<$<NOT:$<CONFIG:Sanitize>>:-static> LINKER:--gc-sections)
