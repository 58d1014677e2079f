#pragma once

// The daemons' configuration files. docs/configuration.md describes each key.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/settings.hpp"
#include "core/node/share_memory.hpp"
#include "proto/plugin.pb.h"
#include "proto/wire.pb.h"

namespace berth::config {

inline constexpr const char* kDefaultSocket = "/var/lib/berth/berth.sock";
inline constexpr const char* kSystemPath =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

enum class LogFormat : std::uint8_t { text, json };

struct HttpConfig {
  bool enabled = true;
  std::string listen;       ///< HOST:PORT. Empty: loopback, on the usual port or else a free one.
  std::string certificate;  ///< With `key`, for TLS, without which `listen` has to be loopback.
  std::string key;
};

struct SchedulerConfig {
  std::string state_dir = "/var/lib/berth/scheduler";
  std::string socket = kDefaultSocket;
  std::string listen;  ///< HOST:PORT for TLS. Empty: the socket alone.
  std::string certificate;
  std::string dns;      ///< HOST:PORT of the registry's responder. Empty: none.
  std::string revoked;  ///< The list of revoked certificates.
  std::uint64_t max_pending_jobs = 100'000;
  std::uint64_t history_jobs = 10'000;
  Duration lost_after = std::chrono::minutes(10);
  std::string log_level = "info";
  core::SharingSettings sharing;
  std::string file;  ///< The absolute path that it was read from, if any.
  LogFormat log_format = LogFormat::text;
  HttpConfig http;
};

/// `not_given` is `required` for a node that runs as root, and `automatic` for any other.
enum class Isolation : std::uint8_t { automatic, required, cgroup_v2, cgroup_v1, off, not_given };

struct PluginConfig {
  pb::Discover request;
  Duration interval{0};
  Duration fault_hold = std::chrono::minutes(5);
};

struct ContainerImagesConfig {
  bool enabled = true;
  std::string tool_path = kSystemPath;
  std::vector<std::string> cdi_dirs{"/etc/cdi", "/var/run/cdi"};
  Duration keep_unused = std::chrono::days(7);
};

/// One of the operator's programs. There is none if `program` is empty.
struct Script {
  std::string program;
  Duration time_limit = std::chrono::minutes(5);
};

struct ScriptsConfig {
  Script prolog;
  Script epilog;
  Script health_check{.time_limit = std::chrono::minutes(1)};
  Duration health_check_interval = std::chrono::minutes(5);
};

struct NodeConfig {
  std::string name;  ///< Empty: the certificate's, or else the host's.
  std::string state_dir = "/var/lib/berth/node";
  std::string scheduler = kDefaultSocket;  ///< A socket's path or, with `remote`, HOST:PORT.
  bool remote = false;
  std::string address;   ///< Where other hosts reach it. Empty: the scheduler sees to that.
  std::string work_dir;  ///< Empty: the folder that the state folder is in.
  std::string certificate;
  std::optional<std::int64_t> cpu;           ///< Unset: the machine's.
  std::optional<std::int64_t> memory_bytes;  ///< Unset: the machine's.
  bool allow_root_jobs = false;
  Isolation isolation = Isolation::not_given;
  std::string cgroup_parent;
  std::int64_t max_processes = 16'384;
  Duration rule_check_interval = std::chrono::seconds(5);
  std::int64_t max_output_bytes = 1024 * kMiB;
  std::size_t keep_outputs = 100'000;
  ContainerImagesConfig container_images;
  std::string bitstream_library;  ///< Its key is `image_library`.
  Duration prepare_timeout = std::chrono::minutes(10);
  std::string lock_dir = "/run/lock";
  std::string log_level = "info";
  std::optional<std::vector<PluginConfig>> plugins;  ///< Unset: those that the machine needs.
  std::map<std::string, std::string> attributes;
  std::map<std::string, std::string> counted;  ///< Quantities as they were written.
  LogFormat log_format = LogFormat::text;
  Duration keep_outputs_for = std::chrono::days(30);
  std::int64_t keep_outputs_bytes = 20 * (1024 * kMiB);
  bool host_shared_memory = false;  ///< Its key is `shared_memory`.
  bool pin_cpus = true;
  core::LimitPolicy gpu_memory_limits = core::LimitPolicy::enforce;
  ScriptsConfig scripts;
};

Expected<SchedulerConfig> load_scheduler_config(const std::string& file);
Expected<NodeConfig> load_node_config(const std::string& file);

/// The plugin with its default settings.
PluginConfig default_plugin(const std::string& name);

}  // namespace berth::config
