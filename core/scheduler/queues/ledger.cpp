#include "core/scheduler/queues/ledger.hpp"

namespace berth::core {
namespace {

void accrue(const Ledger::Charge& charge, std::int64_t until, const SharingSettings& settings,
            pb::Usage& usage) {
  usage.set_queue(charge.account.queue);
  usage.set_user(charge.account.user);
  const double seconds =
      static_cast<double>(std::max<std::int64_t>(0, until - charge.stay.since)) / 1000;
  for (const auto& [resource, amount] : charge.amounts) {
    if (resource == ResourceVector::kMemory || settings.resources.contains(resource)) continue;
    (*usage.mutable_seconds())[resource] += seconds * static_cast<double>(amount) / kWhole;
  }
}

}  // namespace

void Ledger::open(const Account& account, const pb::Assignment& assignment, Stay stay,
                  Shares& shares) {
  const auto [entry, is_new] = open_.try_emplace(
      holder_id_of(assignment), Charge{account, ResourceVector::of(assignment), stay});
  if (!is_new) return;
  shares.count_held(account, entry->second.amounts, 1);
  if (stay.ends_by != kNoKnownEnd) known_ends_[entry->first] = stay.ends_by;
}

void Ledger::resize(const pb::Assignment& assignment, Shares& shares) {
  const auto found = open_.find(holder_id_of(assignment));
  if (found != open_.end())
    change(found->second, ResourceVector::of(assignment) - found->second.amounts, shares);
}

void Ledger::leave_out(const pb::Assignment& part, Shares& shares) {
  const auto found = open_.find(holder_id_of(part));
  if (found != open_.end())
    change(found->second, ResourceVector() - ResourceVector::of(part), shares);
}

void Ledger::change(Charge& charge, const ResourceVector& by, Shares& shares) {
  charge.amounts += by;
  shares.count_held(charge.account, by, 1);
  if (charge.leaving) leaving_[charge.account.queue] += by;
}

void Ledger::close(HolderId id, std::int64_t until, Shares& shares) {
  const auto entry = open_.extract(id);
  if (!entry) return;
  known_ends_.erase(id);
  const Charge& charge = entry.mapped();
  shares.count_held(charge.account, charge.amounts, -1);
  accrue(charge, until, shares.settings(), past_[charge.account]);
  changed_.insert(charge.account);
  if (charge.leaving) leaving_[charge.account.queue] -= charge.amounts;
}

void Ledger::refund(const Account& account, const pb::Assignment& assignment, std::int64_t since,
                    std::int64_t until, const Shares& shares) {
  Charge reverse{.account = account, .stay = {since}};
  reverse.amounts -= ResourceVector::of(assignment);
  pb::Usage& usage = past_[account];
  accrue(reverse, until, shares.settings(), usage);
  for (auto& [resource, seconds] : *usage.mutable_seconds()) seconds = std::max(seconds, 0.0);
  changed_.insert(account);
}

void Ledger::note_leaving(HolderId id) {
  const auto found = open_.find(id);
  if (found == open_.end() || std::exchange(found->second.leaving, true)) return;
  leaving_[found->second.account.queue] += found->second.amounts;
}

const Ledger::Charge* Ledger::find(HolderId id) const {
  const auto found = open_.find(id);
  return found == open_.end() ? nullptr : &found->second;
}

std::int64_t Ledger::ends_by(HolderId id) const {
  const auto found = known_ends_.find(id);
  return found == known_ends_.end() ? kNoKnownEnd : found->second;
}

Ledger::Stay Ledger::stay_of(HolderId id) const {
  const Charge* charge = find(id);
  return charge == nullptr ? Stay() : charge->stay;
}

const ResourceVector& Ledger::leaving(const std::string& queue) const {
  static const ResourceVector nothing;
  const auto found = leaving_.find(queue);
  return found == leaving_.end() ? nothing : found->second;
}

void Ledger::flush(Writes& writes) {
  for (const Account& account : std::exchange(changed_, {}))
    *put(writes).mutable_usage() = past_.at(account);
}

pb::UsageList Ledger::usage(std::int64_t now_wall_ms, const SharingSettings& settings) const {
  auto totals = past_;
  for (const auto& [id, charge] : open_)
    accrue(charge, now_wall_ms, settings, totals[charge.account]);
  pb::UsageList list;
  for (auto& [account, total] : totals) *list.add_entries() = std::move(total);
  return list;
}

}  // namespace berth::core
