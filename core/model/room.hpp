#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/model.pb.h"

namespace berth::core {

/// Whether a device may be given to new work.
bool is_usable(const pb::Device& device);

/// What `request` takes when it gets these devices. It names no container and no user.
pb::Assignment assignment_for(const pb::Resources& request, std::vector<pb::DeviceShare> devices);

/// What is free of one node. It is cheap to copy, so that plans can be tried on it.
class Room {
 public:
  [[nodiscard]] const pb::NodeStatus& status() const { return offer_->status; }
  void set_status(pb::NodeStatus status);

  /// Neither refuses, so what is free can be negative.
  void take(const pb::Assignment& assignment) { count(assignment, 1); }
  void give(const pb::Assignment& assignment) { count(assignment, -1); }

  /// The node with nothing on it. With `mended`, its unhealthy and withheld devices count too.
  [[nodiscard]] Room emptied(bool mended = false) const;

  /// The room inside an empty executor.
  [[nodiscard]] Room inside(const pb::Assignment& executor) const;

  [[nodiscard]] std::int64_t free_cpu() const { return cpu_ - used_cpu_; }
  [[nodiscard]] std::int64_t free_memory() const { return memory_ - used_memory_; }
  [[nodiscard]] std::int64_t free_count(const std::string& resource) const;

  /// What new work can have of the device: nothing unless it is usable.
  [[nodiscard]] std::int64_t free_share(const pb::Device& device) const;

  /// The same for the device at this position of the status. It reads nothing of the device itself,
  /// which is what a look at thousands of nodes would spend its time on.
  [[nodiscard]] std::int64_t free_share_at(int position) const;
  [[nodiscard]] bool is_usable_at(int position) const { return offer_->entries[position].usable; }

  [[nodiscard]] bool fits(const pb::Resources& request) const;

  /// How many times over it fits, up to `most`, which is at least 1.
  [[nodiscard]] std::uint32_t count_fitting(const pb::Resources& request, std::uint32_t most) const;

  /// The resources that keep `request` from fitting.
  [[nodiscard]] std::vector<std::string> lacks(const pb::Resources& request) const;

  /// The devices that meet `request`, or nothing if any part of it does not fit. See
  /// `choose_devices`.
  [[nodiscard]] std::optional<std::vector<pb::DeviceShare>> pick(
      const pb::Resources& request) const;

  /// Whether exactly this is free.
  [[nodiscard]] bool has_free(const pb::Assignment& assignment) const;

 private:
  /// A status, with its devices indexed. Copies of a room share it.
  struct Offer {
    struct Entry {
      int first = 0;        // The position that counts its use: its own, unless its id is repeated.
      int first_alike = 0;  // The start of the run of devices that suit the same requests.
      bool usable = false;
    };

    pb::NodeStatus status;
    std::vector<Entry> entries;
    std::string ids;  // In one block, so that a search for one misses the cache once.
    std::vector<std::pair<std::string_view, int>> positions;  // In the order of those.

    [[nodiscard]] std::optional<int> position_of(std::string_view id) const;
  };

  static const std::shared_ptr<const Offer>& no_offer();
  void count_share(const std::string& device, std::int64_t share);
  void count(const pb::Assignment& assignment, std::int64_t sign);
  [[nodiscard]] bool has_memory(std::int64_t bytes) const {
    return bytes == 0 || bytes <= free_memory();
  }
  [[nodiscard]] bool has_count(const pb::Count& wanted) const {
    return wanted.cluster_wide() || wanted.amount() <= free_count(wanted.name());
  }
  [[nodiscard]] bool has_devices(const pb::DeviceRequest& wanted) const;
  /// Gives `visit` the position and the free share of each device that `wanted` could get, while it
  /// returns true.
  template <class Visitor>
  void visit_suited(const pb::DeviceRequest& wanted, Visitor visit) const;

  std::shared_ptr<const Offer> offer_ = no_offer();
  // These two are the status's. Here a look at a full node need not go on to that.
  std::int64_t cpu_ = 0;
  std::int64_t memory_ = 0;
  std::int64_t used_cpu_ = 0;
  std::int64_t used_memory_ = 0;
  std::vector<std::int64_t> used_shares_;  // By position.
  bool mended_ = false;
  std::map<std::string, std::int64_t> used_unlisted_;  // Of devices that the status lacks.
  std::map<std::string, std::int64_t> used_counts_;
};

}  // namespace berth::core
