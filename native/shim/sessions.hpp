#pragma once

#include <array>
#include <deque>
#include <map>

#include "native/shim/control.hpp"
#include "native/shim/input.hpp"
#include "native/shim/output.hpp"

namespace berth::native {

/// Serves clients' requests: input for the job, and the further processes that they start in its
/// container. Those get the job's user, folder, environment, cgroups and namespaces, and end with
/// it.
class Sessions {
 public:
  /// A shim that has taken over from another has neither the plan nor the job's input, so this
  /// refuses every request.
  Sessions() = default;
  Sessions(LaunchPlan plan, Input job_input);

  void take(const SessionRequest& request);

  /// Moves input and output on, and returns the lines for the node.
  std::vector<std::string> pump();

  /// This is called for every child that has been reaped.
  void note_exit(pid_t pid, int code);

  void note_delivered(const Delivery& delivery);

  /// Kills the sessions' processes, which must end with the job's main process, and lets go of the
  /// job's namespaces.
  void end_all();

  /// Whether the session has more output than this, or will have no more.
  [[nodiscard]] bool has_news(std::uint32_t session, std::int64_t bytes) const;

  void add_to(std::vector<pollfd>& polled) const;

 private:
  struct Session {
    pid_t pid = 0;  // It is 0 for the job itself, and once the session has ended.
    Input input;
    std::vector<OutputStream> streams;
    std::optional<int> exit_code;  // It is recorded once all the output is written.
  };

  Expected<> start(const LaunchPlan& plan, const SessionRequest& request);
  Expected<> give(const SessionRequest& request);
  void finish(std::uint32_t number);
  void remove(std::uint32_t number);

  std::optional<LaunchPlan> plan_;
  std::array<Fd, 2> namespaces_;
  std::map<std::uint32_t, Session> sessions_;
  std::vector<std::uint32_t> ended_;              // The oldest is first.
  std::deque<std::uint32_t> removed_;             // A repeated request must not start these again.
  std::map<std::uint32_t, std::size_t> digests_;  // Of the command that each of them ran.
  std::vector<std::string> answers_;
};

}  // namespace berth::native
