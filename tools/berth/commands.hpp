#pragma once

// The commands of the CLI, apart from parsing. Each returns the exit code.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace berth::tools {

/// The exit code of `run` and `wait` when Berth failed or the job has no exit code of its own.
inline constexpr int kExitNoJobCode = 125;

struct JobOptions {
  std::string file;
  std::map<std::string, std::optional<std::string>> settings;  ///< By config::JobSetting key.
  std::vector<std::string> devices;                            ///< KIND=AMOUNT
  std::vector<std::string> variables;                          ///< NAME=VALUE
  std::vector<std::string> command;
  bool queue_anyway = false;
  bool dry_run = false;
  bool json = false;
};

int run_job(const JobOptions& options);
int submit_job(const JobOptions& options);
int wait_for_job(std::uint64_t job);
int cancel_jobs(const std::vector<std::uint64_t>& jobs, bool kill);

struct LogOptions {
  bool follow = false;
  std::optional<std::uint32_t> task;
};

int print_logs(std::uint64_t job, const LogOptions& options);

int list_jobs(bool all, bool json);
int list_nodes(bool json);
int list_devices(bool json);
int show_topology(const std::string& name, bool json);
int show_job(std::uint64_t job, bool json);
int explain_job(std::uint64_t job, bool json);

struct NodeOptions {
  std::string node;
  std::string device;
  std::string reason;
  bool wait = false;
  bool force = false;
};

int drain_node(const NodeOptions& options);
int resume_node(const NodeOptions& options);
int remove_node(const NodeOptions& options);

/// With `all`, every job that is held.
int release_jobs(std::vector<std::uint64_t> jobs, bool all, bool force);
int back_up(const std::string& folder);

struct CertOptions {
  std::string dir;
  std::string role;
  std::string name;
  std::string out;
  std::string valid = "3650d";
};

int create_authority(const CertOptions& options);
int issue_certificate(const CertOptions& options);
int revoke_certificates(const CertOptions& options);
int list_certificates(const CertOptions& options, bool json);

struct UpOptions {
  std::string dir;
  std::optional<std::uint32_t> nodes;
  std::optional<std::string> cpus;
  std::optional<std::uint32_t> demo_gpus;
  std::optional<std::uint32_t> demo_fpgas;

  /// Whether any option says what the cluster is to look like.
  [[nodiscard]] bool has_shape() const { return nodes || cpus || demo_gpus || demo_fpgas; }
};

int cluster_up(const UpOptions& options);
int cluster_down(const std::string& folder);

}  // namespace berth::tools
