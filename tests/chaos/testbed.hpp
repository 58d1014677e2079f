#pragma once

#include <map>

#include "core/check/promises.hpp"
#include "tests/chaos/namespaces.hpp"

namespace berth::test {

inline constexpr Duration kLostAfter = std::chrono::seconds(30);
/// How the name of a gang begins.
inline constexpr const char* kGangRequest = "gang";
inline const std::string kScheduler = "scheduler";
inline const Words kNodes{"node-1", "node-2", "node-3"};

/// A scheduler and three nodes with four stand-in GPUs each. Every daemon has a network namespace
/// of its own, and they speak TLS.
class Testbed {
 public:
  /// `isolation` is the nodes' setting of that name. Returns once all nodes are online.
  explicit Testbed(const std::string& isolation);

  void start(const std::string& daemon);
  /// Throws if the daemon had ended by itself.
  void kill(const std::string& daemon);
  void signal(const std::string& daemon, int number) const;
  /// Returns whether the node had a plugin's process.
  [[nodiscard]] bool kill_plugin(const std::string& node) const;

  /// The CLI as the user nobody, over TLS.
  [[nodiscard]] Ran berth(const Words& arguments) const;
  /// The command line of a job that keeps a record.
  [[nodiscard]] Words job(const std::string& request, std::int64_t share, Duration length,
                          int exit_code) const;

  /// Stops the daemons, and adds their stores and the jobs' records.
  void collect(core::Observations& seen);
  /// Copies the daemons' logs and the jobs' records.
  void keep_evidence(const std::string& folder) const;

 private:
  /// A child that ends with its owner.
  struct Process {
    explicit Process(pid_t child) : pid(child) {}
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    pid_t pid;
  };

  void write_configuration(const std::string& isolation);
  [[nodiscard]] std::optional<core::Run> read_run(const std::string& path) const;

  Namespaces network_;
  Cluster cluster_;
  std::string address_;
  std::map<std::string, Process> daemons_;
};

}  // namespace berth::test
