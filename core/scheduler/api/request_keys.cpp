#include "core/scheduler/api/request_keys.hpp"

#include <algorithm>

namespace berth::core {
namespace {

constexpr Duration kKeyLife = std::chrono::minutes(15);
constexpr std::size_t kMaxKeyBytes = 128;

}  // namespace

Expected<RequestKeys::Key> RequestKeys::key_of(const Caller& caller, const std::string& text) {
  if (text.size() > kMaxKeyBytes)
    return fail(Failure::Code::invalid, "a request key has at most {} bytes", kMaxKeyBytes);
  // Users with certificates share one uid.
  return Key{caller.uid, caller.remote && !text.empty() ? caller.name + '\0' + text : text};
}

Expected<RequestKeys::Key> RequestKeys::key_of(const Caller& caller, const std::string& text,
                                               JobId pool) {
  auto key = key_of(caller, text);
  if (key && !text.empty())
    key->second.insert(0, fmt::format("{0}feed {1}{0}", '\0', number(pool)));
  return key;
}

/// It takes apart what the two `key_of` have put together.
RequestKeys::Owner RequestKeys::owner_of(const Key& key) {
  const auto& [uid, text] = key;
  if (uid != kNoUid) return {uid, ""};
  const std::size_t name = text.starts_with('\0') ? text.find('\0', 1) + 1 : 0;
  return {uid, text.substr(name, text.find('\0', name) - name)};
}

/// The keys' ages are not stored, so their jobs' ids put them in order.
void RequestKeys::load(std::vector<const pb::RequestKey*> stored) {
  std::ranges::stable_sort(stored, {}, &pb::RequestKey::job);
  for (const pb::RequestKey* one : stored) {
    const Key key{one->uid(), one->key()};
    outcomes_.emplace(key, Outcome{JobId{one->job()}, one->first_index(), one->body_hash()});
    by_age_[owner_of(key)].emplace_back(Duration(0), key);
  }
}

Expected<std::optional<RequestKeys::Outcome>> RequestKeys::find(const Key& key,
                                                                std::uint64_t body_hash) const {
  const auto known = outcomes_.find(key);
  if (known == outcomes_.end()) return std::nullopt;
  const Outcome& first = known->second;
  if (first.body_hash == 0 || first.body_hash == body_hash) return first;
  return fail(Failure::Code::invalid,
              "this key was used for another request, for job {}; nothing was done, and a new "
              "request needs a new key",
              number(first.job));
}

void RequestKeys::remember(const Key& key, const Outcome& outcome) {
  if (key.second.empty()) return;
  auto& stored = *put(txn_.writes()).mutable_request_key();
  stored.set_uid(key.first);
  stored.set_key(key.second);
  stored.set_job(number(outcome.job));
  stored.set_first_index(outcome.first_index);
  stored.set_body_hash(outcome.body_hash);
  outcomes_[key] = outcome;
  by_age_[owner_of(key)].emplace_back(txn_.now().uptime, key);
  if (outcomes_.size() > kMaxRequestKeys) expire();
}

void RequestKeys::forget_oldest_of(const Owner& owner) {
  auto& keys = by_age_.at(owner);
  const Key& key = keys.front().second;
  auto& stored = *erase(txn_.writes()).mutable_request_key();
  stored.set_uid(key.first);
  stored.set_key(key.second);
  outcomes_.erase(key);
  keys.pop_front();
}

void RequestKeys::expire() {
  for (const auto& [owner, keys] : by_age_) {
    while (!keys.empty() && txn_.now().uptime - keys.front().first > kKeyLife)
      forget_oldest_of(owner);
  }
  const auto count = [](const auto& entry) { return entry.second.size(); };
  while (outcomes_.size() > kMaxRequestKeys)
    forget_oldest_of(std::ranges::max_element(by_age_, {}, count)->first);
  std::erase_if(by_age_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace berth::core
