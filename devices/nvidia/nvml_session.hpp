#pragma once

#include <mutex>

#include "devices/nvidia/nvml_events.hpp"
#include "devices/risky_calls.hpp"

namespace berth::devices::nvml {

/// Keeps NVML open between discoveries, because events are recorded only meanwhile. Each card is
/// asked on a thread of its own. The const functions that take a DeviceWork may be called from any
/// thread.
///
/// Invariant: NVML is never shut down while a call into it has not returned.
class Session {
 public:
  enum class Attach : std::uint8_t { all_cards, on_demand };

  Session() = default;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { close(); }

  /// Loads the library once. It is never unloaded, as it may have threads.
  Expected<> load(const std::string& file);

  /// Whether the loaded library's file has been replaced, as by an upgrade of the driver. Jobs then
  /// load another than the one that answers here.
  [[nodiscard]] bool is_outdated() const;

  /// Opens the loaded library, unless it is open.
  Expected<> open(Attach attach);

  /// Lists the cards of `roster`, or with none all that the open library counts, and watches those
  /// that are new. The ones that are let go are copied, and not asked about.
  Expected<nvidia::Survey> survey(const pb::Discover& request,
                                  std::span<const pb::FoundDevice> roster);

  /// Of the cards in the last survey.
  [[nodiscard]] nvidia::Wiring wiring() const { return read_wiring(*api_, listing_); }

  /// Whether the last survey or a wait has failed, wholly or for a card.
  [[nodiscard]] bool is_troubled() const { return troubled_; }

  /// Whether a card hung in the last survey.
  [[nodiscard]] bool has_hung() const { return hung_; }

  /// Lets go of all cards. NVML looks for cards only when it is opened, so this also makes the next
  /// survey look again. It fails while a call hangs.
  bool close();

  Events& events() { return events_; }

  /// Whether the device answered in the last survey, and NVML has stayed open since.
  [[nodiscard]] bool reaches(const pb::DeviceWork& work) const;
  Expected<MemoryByProcess> memory_by_process(const pb::DeviceWork& work) const;
  Expected<> limit_memory(const pb::DeviceWork& work) const;

 private:
  Listing read_cards(std::span<const pb::FoundDevice> roster, Deadline deadline);
  void watch_cards();
  template <class Result>
  Expected<Result> ask(const std::string& name, const std::string& device,
                       std::function<Expected<Result>(const Api&, Handle)> query) const;

  std::shared_ptr<const Api> api_;
  std::string file_;
  ino_t inode_ = 0;
  bool open_ = false;
  bool troubled_ = false;
  bool hung_ = false;
  Events events_;
  mutable RiskyCalls calls_;

  mutable std::mutex listing_mutex_;  // Held to change `listing_`, or to read it on other threads.
  Listing listing_;
};

}  // namespace berth::devices::nvml
