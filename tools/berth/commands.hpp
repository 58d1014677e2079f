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

/// Submarine's flags, by their names there.
struct TrainOptions {
  std::map<std::string, std::optional<std::string>> settings;
  std::vector<std::string> localizations;
  std::vector<std::string> quicklinks;
  std::vector<std::string> confs;
};

struct ConsoleOptions {
  bool terminal = false;
  bool no_input = false;
};

struct JobOptions {
  std::string file;
  std::map<std::string, std::optional<std::string>> settings;  ///< By config::JobSetting key.
  std::vector<std::string> devices;                            ///< KIND=AMOUNT
  std::vector<std::string> counted;                            ///< NAME=QUANTITY
  std::vector<std::string> variables;                          ///< NAME=VALUE
  std::vector<std::string> mounts;
  std::vector<std::string> copies;
  std::vector<std::string> command;
  std::optional<TrainOptions> training;
  ConsoleOptions console;
  bool wait = false;
  bool queue_anyway = false;
  bool dry_run = false;
  bool json = false;
};

int run_job(const JobOptions& options);
int submit_job(const JobOptions& options);
int rerun_job(std::uint64_t job, bool wait);

struct ExecOptions {
  std::string task;
  std::vector<std::string> variables;
  std::vector<std::string> command;
  ConsoleOptions console;
};

int exec_in_job(std::uint64_t job, const ExecOptions& options);

/// Which job a name means. The last two also tell the choice, and what else has the name.
enum class Whose : std::uint8_t {
  anyones,  ///< The caller's newest, or else anyone's.
  own,      ///< The caller's newest.
  awaited,  ///< The caller's newest, so that the result does not depend on how soon that ends.
  steered,  ///< The caller's newest that is unfinished, or else the newest.
};

/// The job that an id or a name means. Says why if there is none.
std::optional<std::uint64_t> find_job(const std::string& id_or_name, Whose whose);

int wait_for_job(std::uint64_t job);
int cancel_jobs(const std::vector<std::uint64_t>& jobs, bool kill);
int hold_jobs(const std::vector<std::uint64_t>& jobs);

/// Inside a container: its devices of a kind, as Spark's discovery scripts print them.
int print_resources(const std::string& kind);

struct LogOptions {
  bool follow = false;
  std::string task;  ///< An index, or a name such as worker-1.
  bool prefix = false;
  std::string stage;
};

int print_logs(std::uint64_t job, const LogOptions& options);

struct FetchOptions {
  std::string folder;  ///< Empty: job-ID.
  std::string task;
  std::string stage;
  std::optional<std::uint32_t> attempt;  ///< Unset: each task's newest that has left files.
  bool list = false;
  bool force = false;
};

int fetch_files(std::uint64_t job, const FetchOptions& options);

int list_jobs(bool all, const std::string& name, bool json);
/// Those of all jobs for 0, and then only those with `name`, unless that is empty.
int list_endpoints(std::uint64_t job, const std::string& name, bool json);
int list_nodes(bool json);
int list_devices(bool json);
int list_queues(bool json);
/// `by` is "user", "queue", or empty for both.
int list_usage(const std::string& by, bool json);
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

/// Each change is KEY=VALUE, or KEY- to remove one. With none, it prints the node's attributes.
int label_node(const std::string& node, const std::vector<std::string>& changes);
int reload_configuration();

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

struct TokenOptions {
  std::string name;
  std::string valid = "30d";
  bool url = false;  ///< Print a link that opens the web page signed in.
  bool json = false;
};

int create_token(const TokenOptions& options);
int list_tokens(bool json);
int revoke_token(const std::string& id);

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

/// With none of the three places, it finds the host's daemons itself.
struct DoctorOptions {
  std::string dir;
  std::string scheduler_config;
  std::string node_config;
  bool json = false;
};

int examine_host(const DoctorOptions& options);

}  // namespace berth::tools
