#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/failure.hpp"

namespace berth::tools {

/// The folder of a one-machine cluster. Each daemon has a state folder NAME, and NAME.yaml,
/// NAME.pid and NAME.log beside it.
class ClusterDir {
 public:
  /// An empty `dir` is this user's default one.
  explicit ClusterDir(const std::string& dir);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string file(const std::string& name) const { return path_ + '/' + name; }

  /// Returns the daemons that have a configuration: "scheduler", "node-1" and so on.
  [[nodiscard]] std::vector<std::string> daemons() const;

 private:
  std::string path_;
};

inline constexpr const char* kSchedulerName = "scheduler";

/// Replaces a file, for all to read.
Expected<> write_public(const std::string& path, const std::string& content);

/// The flags of `berth up`.
struct UpOptions {
  std::string dir;
  std::optional<std::uint32_t> nodes;
  std::optional<std::string> cpus;
  std::optional<std::uint32_t> demo_gpus;
  std::optional<std::uint32_t> demo_fpgas;

  /// Whether any option says what the cluster is to look like.
  [[nodiscard]] bool has_shape() const { return nodes || cpus || demo_gpus || demo_fpgas; }
};

struct StandIn {
  std::string path;
  std::uint32_t major_number = 0;
  std::uint32_t minor_number = 0;
};

/// The files that make a cluster of some shape.
struct ClusterPlan {
  std::map<std::string, std::string> node_configs;  ///< YAML, by the node's name.
  std::vector<StandIn> stand_ins;
};

Expected<ClusterPlan> plan_cluster(const ClusterDir& dir, const UpOptions& options);

/// Whether the folder has exactly these nodes, configured so.
bool is_written(const ClusterDir& dir, const ClusterPlan& plan);

/// A node's configuration that is replaced is kept as NAME.yaml.old.
Expected<> write_cluster(const ClusterDir& dir, const ClusterPlan& plan);

}  // namespace berth::tools
