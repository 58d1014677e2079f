#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "proto/model.pb.h"

namespace berth::core::packing {

/// The device requests that have arrived, with the recent ones weighing most. Its size is bounded.
class TaskMix {
 public:
  /// Like requests, with the means of what their tasks ask for besides.
  struct Entry {
    pb::DeviceRequest request;
    double weight = 0;
    double cpu = 0;
    double memory = 0;
  };

  /// A lone task weighs 1. An array weighs less than its tasks, so that it cannot erase the rest.
  void add(const pb::Resources& shape, std::uint32_t tasks);

  /// Whether enough has arrived since the last `settle` to change the picture.
  [[nodiscard]] bool has_news() const;

  /// Fades all that has arrived to a weight of at most `window`, and forgets the news.
  void settle(double window);

  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }

 private:
  void drop_lightest();

  std::map<std::string, Entry> entries_;
  double weight_ = 0;
  double news_ = 0;
};

}  // namespace berth::core::packing
