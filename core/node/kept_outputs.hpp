#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "base/amounts.hpp"

namespace berth::core {

/// How much a node keeps of the output and the files of finished containers.
struct OutputPolicy {
  std::size_t count = 0;
  Duration age{0};
  std::uint64_t bytes = 0;  ///< 0: no limit.
};

struct KeptOutput {
  std::int64_t finished_at = 0;
  std::string container;
  std::uint64_t bytes = 0;
  std::uint32_t uid = 0;

  auto operator<=>(const KeptOutput&) const = default;
};

/// Decides which outputs go: the oldest of the user who has the most of what is short.
class KeptOutputs {
 public:
  KeptOutputs(OutputPolicy policy, std::vector<KeptOutput> found);

  /// One that is known already counts once.
  void add(KeptOutput output);

  /// Forgets the containers that are beyond the policy, and returns them. The newest does not go
  /// for its size, since `berth run` may still be reading it.
  std::vector<std::string> take_excess(std::int64_t wall_ms);

  /// For one that has been removed on request, so that it no longer counts against the others.
  void forget(const std::string& container);

 private:
  struct Holding {
    std::deque<KeptOutput> by_age;  // Never empty.
    std::uint64_t bytes = 0;
  };
  using Holdings = std::map<std::uint32_t, Holding>;

  /// The end if nothing has to go.
  Holdings::iterator next_to_give_way(std::int64_t wall_ms);
  std::string take(Holdings::iterator user, const std::deque<KeptOutput>::iterator& output);

  OutputPolicy policy_;
  Holdings by_user_;
  KeptOutput newest_;
  std::size_t count_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace berth::core
