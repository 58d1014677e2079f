#pragma once

// berth-image runs one command from an image. It is the job's main process, so it has the user's
// rights, the container's cgroup and its device rule, and so has everything that it starts.

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "native/images/image_cache.hpp"
#include "native/images/image_task.hpp"
#include "native/shim/job_process.hpp"

namespace berth::image {

using Json = nlohmann::json;
using Words = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

struct Task {
  std::string folder;
  native::ImageSpec spec;
  Words command;
  Variables variables;
  uid_t uid = 0;
  gid_t gid = 0;
  mode_t umask = 0;
  std::string user;
  std::string group;
  std::string home;  ///< On the node. Empty if there is none that the user can enter.
};

/// Tells the node.
void report(const Task& task, const native::ImageStatus& status);

/// Takes NAME=VALUE.
inline void set_variable(Variables& variables, std::string_view entry) {
  const auto equals = entry.find('=');
  if (equals != std::string_view::npos && equals > 0)
    variables[std::string(entry.substr(0, equals))] = entry.substr(equals + 1);
}

// ---- sources.cpp ----

/// What an entry of the cache holds: the image's files, and its OCI configuration.
inline constexpr const char* kRootFolder = "rootfs";
inline constexpr const char* kConfigFile = "config.json";

/// The task's image, which is pulled and unpacked if the cache does not have it.
Expected<native::CachedImage> obtain_image(const Task& task);

// ---- drivers.cpp ----

/// What the container needs of the node to use its devices.
struct DriverFiles {
  std::vector<native::ImageMount> mounts;
  Variables variables;
  Variables search_folders;     ///< By variable, such as PATH: a folder to append.
  Json hooks = Json::object();  ///< As in an OCI runtime configuration.
};

DriverFiles find_driver_files(const native::ImageSpec& spec);

// ---- bundle.cpp ----

/// The working folder and the job's mounts, once the user has been seen to reach them.
Expected<std::vector<native::ImageMount>> check_mounts(const native::ImageSpec& spec);

/// Enters a user and a mount namespace, makes an OCI bundle in memory and changes to its folder.
Expected<> enter_bundle(const Task& task, const std::string& image,
                        std::vector<native::ImageMount> mounts, const DriverFiles& drivers);

// ---- runtime.cpp ----

struct StartFailure {
  std::string cause;
  int exit_code = 0;
};

/// Has crun start the bundle in the current folder, passes signals on to the command's process
/// group, and returns its wait status.
tl::expected<int, StartFailure> run_bundle(const Task& task);

// ---- join.cpp ----

/// Becomes `command` in the namespaces of the task that this berth-image runs, or returns why not.
StartFailure join_task(const std::string& supervisor_pid, Words command);

}  // namespace berth::image
