#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "devices/nvidia/nvml_queries.hpp"

namespace berth::devices::nvml {

/// Keeps NVML open between discoveries, because events are recorded only meanwhile. `watch` may be
/// called beside the other functions, from one other thread.
class Session {
 public:
  Session() = default;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { close(); }

  /// Loads the library once. It is never unloaded, as it may have threads.
  Expected<> load(const std::string& file);

  /// Opens the loaded library if need be, lists its cards and watches those that are new.
  Expected<nvidia::Survey> survey();

  /// Of the cards in the last survey.
  [[nodiscard]] nvidia::Wiring wiring() const;

  /// Whether the last survey or a wait has failed, wholly or for a card.
  [[nodiscard]] bool is_troubled() const { return troubled_; }

  /// NVML looks for cards only when it is opened, so this makes the next survey look again.
  void close();

  /// Waits for a fault. False if there is nothing to wait on.
  bool watch();

  /// Marks the faults that no survey has had yet.
  void report_faults(nvidia::Survey& survey);

 private:
  Expected<> open();
  void register_cards();
  /// Waits for one event, and keeps it if it is a fault. The caller holds `waiting_`.
  Status take_event(unsigned patience_ms, bool& is_news);

  std::unique_ptr<const Api> api_;
  bool open_ = false;
  Listing listing_;
  std::atomic<bool> troubled_ = false;

  std::mutex waiting_;  // Held while `events_` is waited on or replaced.
  std::atomic<bool> closing_ = false;
  EventSet events_ = nullptr;

  std::mutex noting_;  // Guards what follows.
  std::map<Handle, std::string> watched_;
  std::vector<nvidia::Fault> faults_;
};

}  // namespace berth::devices::nvml
