#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/scheduler/transaction.hpp"

namespace berth::core {

/// Past this many request keys, the oldest of the user with the most are forgotten early.
inline constexpr std::size_t kMaxRequestKeys = 250'000;

/// Remembers what each request with a key has made, so that a repeat makes nothing more. A key is
/// stored with the event that used it, and kept for longer than any client goes on repeating.
class RequestKeys {
 public:
  /// A uid and the text that is stored. A request without a key has empty text, and is never known.
  using Key = std::pair<std::uint32_t, std::string>;

  struct Outcome {
    JobId job{};
    std::uint32_t first_index = 0;  ///< The first task that a Feed has added.
    std::uint64_t body_hash = 0;    ///< It is 0 if the store did not keep it.
  };

  explicit RequestKeys(Transaction& txn) : txn_(txn) {}

  static Expected<Key> key_of(const Caller& caller, const std::string& text);
  /// A key of a Feed counts within one pool, and is never taken for that of a submission.
  static Expected<Key> key_of(const Caller& caller, const std::string& text, JobId pool);

  void load(std::vector<const pb::RequestKey*> stored);

  [[nodiscard]] bool contains(const Key& key) const { return outcomes_.contains(key); }
  /// Gives nothing for a new key, and fails for one that was used for another request.
  [[nodiscard]] Expected<std::optional<Outcome>> find(const Key& key,
                                                      std::uint64_t body_hash) const;

  void remember(const Key& key, const Outcome& outcome);
  void expire();

 private:
  using Owner = std::pair<std::uint32_t, std::string>;  // A uid, and a certificate's name.

  struct KeyHash {
    std::size_t operator()(const Key& key) const {
      return std::hash<std::string>()(key.second) ^ key.first;
    }
  };

  static Owner owner_of(const Key& key);
  void forget_oldest_of(const Owner& owner);

  Transaction& txn_;
  std::unordered_map<Key, Outcome, KeyHash> outcomes_;
  std::map<Owner, std::deque<std::pair<Duration, Key>>> by_age_;
};

}  // namespace berth::core
