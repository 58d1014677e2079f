#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "devices/nvidia/nvml_queries.hpp"

namespace berth::devices::nvml {

/// Collects the faults among an open NVML's events, and keeps each until a survey has had it.
/// `wait` may be called beside the other functions, from one other thread.
class Events {
 public:
  /// `api` has to last until `close`.
  void open(const Api& api);

  /// Takes the events that are left, and forgets the cards.
  void close();

  /// Does nothing for a card that is watched already.
  Status watch(const std::string& card, Handle handle);

  /// Waits for something that a survey would show. False if there is nothing to wait on.
  bool wait();

  /// Whether a call has failed since this was last asked, in a way that reopening NVML may mend.
  bool take_trouble() { return troubled_.exchange(false); }

  /// Marks the faults that no survey has had yet.
  void report_faults(nvidia::Survey& survey);

 private:
  /// Waits for one event, and keeps it if it is a fault. The caller holds `waiting_`.
  Status take_event(unsigned patience_ms, bool& is_news);

  std::atomic<bool> troubled_ = false;

  std::mutex waiting_;  // Held while `set_` is waited on or replaced.
  std::atomic<bool> closing_ = false;
  const Api* api_ = nullptr;
  EventSet set_ = nullptr;

  std::mutex noting_;  // Guards what follows.
  std::map<Handle, std::string> watched_;
  std::vector<nvidia::Fault> faults_;
};

}  // namespace berth::devices::nvml
