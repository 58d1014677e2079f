#pragma once

#include <chrono>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "client/include/berth/protocol.hpp"

namespace berth::tools::doctor {

/// One job of the burn-in. Destroying it kills the job, and waits until its devices are free.
class Trial {
 public:
  struct Job {
    std::vector<std::string> command;
    std::size_t tasks = 1;
    bool pytorch = false;                         ///< It is a training run.
    std::map<std::string, std::string> settings;  ///< By the keys of a job file.
    std::string kind = "gpu";
    std::string amount = "1";  ///< Of that kind, for each task.
  };

  struct Report {
    std::string device;  ///< The id of the task's device. Empty if it has none.
    nlohmann::json said;
  };

  /// From now on, Ctrl-C and SIGTERM make every trial fail, and do not end the process.
  static void catch_interrupts();
  static bool is_interrupted();

  /// Submits the job. A refusal is told by `reports`.
  Trial(client::Protocol& cluster, const pb::NodeView& node, const Job& job);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

  /// Waits for the report of each task. It fails if one ends without, or finds no room.
  Expected<std::vector<Report>> reports();

  /// Returns the job's status if it has ended, or does so within that time.
  std::optional<pb::JobStatus> await_end(std::chrono::milliseconds patience);

 private:
  /// Nothing if the task has yet to report.
  Expected<std::optional<Report>> report_of(const pb::Task& task);

  client::Protocol& cluster_;
  std::size_t tasks_;
  Expected<std::uint64_t> id_;
};

}  // namespace berth::tools::doctor
