#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/model/ids.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// What the descriptions and staged files of all finished jobs may take up together.
inline constexpr std::uint64_t kMaxHistoryBytes = std::uint64_t{8} << 30U;

/// Decides which jobs leave the history. While it has too many, or too many bytes, the user who has
/// the most of those loses their oldest. So nobody can push out a user who has less.
class HistoryShares {
 public:
  struct Entry {
    std::uint64_t position = 0;
    JobId job{};
    std::uint64_t bytes = 0;
  };

  HistoryShares(std::uint64_t max_jobs, std::uint64_t max_bytes)
      : jobs_{max_jobs}, bytes_{max_bytes} {}

  /// Entries are added in the order of their positions.
  void add(const pb::HistoryEntry& entry);

  /// For the entry of a job that goes on after all.
  void withdraw(std::uint64_t position);

  /// Keeps an entry, also one that is yet to be added, until `until` jobs have ended. Returns false
  /// if it has left.
  bool spare(std::uint64_t position, std::uint64_t until);

  /// Moves the entries that have to leave to `leaving`, now that `ended` jobs have ended.
  void take_excess(std::uint64_t ended, std::vector<Entry>& leaving);

  /// The position after those that were added.
  [[nodiscard]] std::uint64_t next_position() const { return next_position_; }

 private:
  struct User {
    std::deque<Entry> entries;
    std::uint64_t bytes = 0;
  };
  using Users = std::map<std::string, User>;

  struct Place {
    Users::iterator user;
    std::deque<Entry>::iterator entry;
  };

  /// The largest comes first, and of equal ones the user with the oldest entry.
  struct Rank {
    std::uint64_t amount = 0;
    std::uint64_t oldest = 0;
    Users::iterator user;

    bool operator<(const Rank& other) const {
      return amount != other.amount ? amount > other.amount : oldest < other.oldest;
    }
  };

  struct Measure {
    std::uint64_t limit = 0;
    std::uint64_t total = 0;
    std::set<Rank> ranks;
  };

  /// A user is taken out of the measures before each change, and counted again after it.
  void count(Users::iterator user, bool in);
  Entry remove(const Place& place);
  std::optional<Place> find(std::uint64_t position);
  [[nodiscard]] std::optional<Place> next_to_leave(const Measure& measure) const;

  Users users_;
  Measure jobs_;
  Measure bytes_;
  std::map<std::uint64_t, std::uint64_t> spared_;  // Until when, by position.
  std::uint64_t next_position_ = 0;
};

}  // namespace berth::core
