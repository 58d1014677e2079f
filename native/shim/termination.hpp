#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "native/shim/job_processes.hpp"

namespace berth::native {

/// Who reads whose output, at one moment.
class Plumbing;

/// A process, and a pipe that it has open.
using HeldPipe = std::pair<pid_t, decltype(PipeEnd::pipe)>;

/// Gives each of a job's processes a signal once, when no program that is answering it needs that
/// process any more. A program needs three kinds:
///
/// - Its workers. The signal passes down through wrappers and through processes that do not handle
///   it, and stops at any other. What that one leaves behind is signalled once it has gone.
/// - Its readers, which are left to end with their input. One that saves gets the signal once its
///   writers have gone, or else after half of the grace period.
/// - Its wrappers, which stand still until it has gone, so that they neither go on nor tidy up.
///
/// SIGINT differs in two ways. Workers in their parent's process group get it at once, as from a
/// terminal. And for the grace period, any program that waits for its child counts as a wrapper.
class Termination {
 public:
  struct Order {
    int signal = 0;
    std::int64_t at_ms = 0;
    std::int64_t grace_ms = 0;
    bool for_leftovers = false;  ///< A process with output of the job still to read is a reader.
  };

  /// Takes the place of any earlier order. A job may get over SIGINT, so that is only for the
  /// processes that it has now.
  void begin(const Order& order);

  /// Signals whatever is due. Call it again from time to time, for as long as processes are left.
  void pass_on(const Processes& processes, std::int64_t now_ms);

  /// Whether the last round found a process that may still end in good order.
  [[nodiscard]] bool is_worth_waiting() const { return worth_waiting_; }
  /// Whether the last round left a process without its signal.
  [[nodiscard]] bool is_unfinished() const;
  /// Whether this process of the last round has had the signal.
  [[nodiscard]] bool has_signalled(pid_t pid) const { return known_.at(pid).progress.done; }
  /// Whether this process had a handler when it was signalled. It may have dropped that since.
  [[nodiscard]] bool handles(pid_t pid) const;
  /// Whether the last round kept the signal from a shell that has an EXIT trap.
  [[nodiscard]] bool holds_exit_trap() const;
  /// Whether the last round kept the signal from this wrapper or mere reader for a program's sake.
  [[nodiscard]] bool is_kept_waiting(pid_t pid) const;

 private:
  enum class Hold : std::uint8_t { none, traced, stopped };

  /// How far the present order has got with a process.
  struct Progress {
    std::optional<Reaction> reaction;  // Set once it is due: no program shelters it.
    bool done = false;
    bool was_sheltered = false;
    bool wraps = false;                  // A program that saves has run beneath it.
    bool collects = false;               // It also reads what comes from there.
    std::optional<std::int64_t> fed_ms;  // When it last read from a process that lives on.
  };

  struct Known {
    std::int64_t start_time = 0;
    pid_t parent = 0;
    Progress progress;
    Hold hold = Hold::none;
    std::vector<Fd> plugs;  // Write ends that keep a shell from seeing the end of its input.
  };

  void take_stock(const Processes& processes);
  /// Returns the processes that are due, parents first.
  std::vector<pid_t> find_due(const Processes& processes);
  [[nodiscard]] bool is_sheltered(pid_t pid, pid_t parent) const;
  [[nodiscard]] bool is_in_grace(std::int64_t now_ms) const;
  void find_readers(const Processes& processes, const std::vector<pid_t>& due,
                    const Plumbing& plumbing, std::int64_t now_ms);
  void settle_who_reads(const std::vector<pid_t>& due, const Plumbing& plumbing,
                        std::int64_t now_ms);
  [[nodiscard]] std::set<pid_t> downstream_of(std::vector<pid_t> writers,
                                              const Plumbing& plumbing) const;
  [[nodiscard]] std::set<pid_t> find_needed_wrappers(const Processes& processes,
                                                     const std::vector<pid_t>& due,
                                                     const Plumbing& plumbing,
                                                     std::int64_t now_ms) const;
  void hold(pid_t pid);
  void release(pid_t pid);
  void send(pid_t pid, int signal) const;

  Order order_;
  bool is_first_round_ = true;
  std::map<pid_t, Known> known_;
  std::multimap<pid_t, pid_t> children_;
  std::set<pid_t> reading_;
  std::set<HeldPipe> inherited_inputs_;
  bool worth_waiting_ = true;
};

}  // namespace berth::native
