#include "core/scheduler/queues/shares.hpp"

#include <algorithm>
#include <array>

namespace berth::core {

bool Limit::binds(const Claim& claim) const {
  return claim.total.contains(resource) &&
         (scope == Scope::cluster || (scope == Scope::queue ? claim.account.queue == account.queue
                                                            : claim.account == account));
}

void Shares::configure(SharingSettings settings) {
  settings_ = std::move(settings);
  for (auto& [name, queue] : queues_) {
    queue.settings.name.clear();
    queue.settings.guarantee = {};
  }
  if (settings_.queues.empty()) queues_[kDefaultQueue].settings = {};
  for (const auto& queue : settings_.queues) queues_[queue.name].settings = queue;
  has_limits_ = !settings_.resources.empty() || std::ranges::any_of(queues_, [](const auto& entry) {
    const QueueSettings& queue = entry.second.settings;
    return !queue.ceiling.empty() || !queue.user_limit.empty();
  });
  rank_all();
}

Priority Shares::priority_of(const pb::JobSpec& spec, bool by_admin) const {
  const bool is_shared = spec.priority() <= 0 || by_admin || settings_.preemption.grants_priority ||
                         settings_of(spec.queue()).max_priority;
  return {is_shared ? spec.priority() : 0, spec.priority()};
}

void Shares::count_node(const pb::NodeStatus& node, std::int64_t sign) {
  on_nodes_.add(ResourceVector::of(node), sign);
  rank_all();
}

void Shares::count_held(const Account& account, const ResourceVector& amounts, std::int64_t sign) {
  Queue& queue = queues_[account.queue];
  for (auto* sum : {&used_, &queue.used, &queue.users[account.user].used})
    sum->held.add(amounts, sign);
  count_promised(account, amounts, sign);
}

void Shares::count_reserved(const Account& account, const ResourceVector& amounts,
                            std::int32_t priority, std::int64_t sign) {
  auto& priorities = queues_[account.queue].reserved_priorities;
  sign > 0 ? priorities.insert(priority) : priorities.erase(priorities.find(priority));
  count_promised(account, amounts, sign);
}

void Shares::count_promised(const Account& account, const ResourceVector& amounts,
                            std::int64_t sign) {
  Queue& queue = queues_[account.queue];
  User& user = queue.users[account.user];
  for (auto* sum : {&used_, &queue.used, &user.used}) sum->promised.add(amounts, sign);
  ++version_;
  update_rank(queue);
  update_rank(user);
}

const Shares::Queue& Shares::queue_of(const std::string& name) const {
  static const Queue unused;
  const auto found = queues_.find(name);
  return found == queues_.end() ? unused : found->second;
}

std::int64_t Shares::total_of(const std::string& resource) const {
  const auto declared = settings_.resources.find(resource);
  return (declared == settings_.resources.end() ? std::nullopt : declared->second.total)
      .value_or(on_nodes_[resource]);
}

std::optional<std::int64_t> Shares::resolve(const Portions& portions,
                                            const std::string& resource) const {
  auto found = portions.find(resource);
  if (found == portions.end()) found = portions.find("");
  if (found == portions.end()) return std::nullopt;
  const auto [amount, of_cluster] = found->second;
  if (!of_cluster) return amount;
  const std::int64_t all = total_of(resource);
  return (all / kWhole * amount) + (all % kWhole * amount / kWhole);
}

double Shares::part_of_cluster(const std::string& resource, std::int64_t amount) const {
  const std::int64_t all = total_of(resource);
  return all <= 0 ? 0 : static_cast<double>(amount) / static_cast<double>(all);
}

double Shares::dominant_share(const ResourceVector& used) const {
  double share = 0;
  for (const auto& [resource, amount] : used)
    share = std::max(share, part_of_cluster(resource, amount));
  return share;
}

QueueRank Shares::rank_within(const QueueSettings& queue, const ResourceVector& used) const {
  double of_guarantee = 0;
  double borrowed = 0;
  for (const auto& [resource, amount] : used) {
    const std::int64_t guarantee = resolve(queue.guarantee, resource).value_or(0);
    if (guarantee > 0)
      of_guarantee =
          std::max(of_guarantee, static_cast<double>(amount) / static_cast<double>(guarantee));
    // CPUs that merely go with guaranteed GPUs would otherwise pass for borrowing.
    const bool is_side_use = guarantee == 0 && ResourceVector::is_cpu_or_memory(resource);
    if (!is_side_use) borrowed = std::max(borrowed, part_of_cluster(resource, amount - guarantee));
  }
  return of_guarantee < 1 ? QueueRank{false, of_guarantee}
                          : QueueRank{true, borrowed / queue.weight};
}

void Shares::update_rank(Queue& queue) const {
  const auto borrowing = [&](const ResourceVector& used) {
    return QueueRank{true, dominant_share(used) / queue.settings.weight};
  };
  queue.for_others = {borrowing(queue.used.held), borrowing(queue.used.promised)};
  if (queue.settings.guarantee.empty()) return;
  queue.for_guaranteed = {rank_within(queue.settings, queue.used.held),
                          rank_within(queue.settings, queue.used.promised)};
}

void Shares::update_rank(User& user) const {
  user.share = {dominant_share(user.used.held), dominant_share(user.used.promised)};
}

void Shares::rank_all() {
  ++version_;
  for (auto& [name, queue] : queues_) {
    update_rank(queue);
    for (auto& [user_name, user] : queue.users) update_rank(user);
  }
}

bool Shares::guarantees(const Claim& claim, const std::string& resource) const {
  const Portions& guarantee = queue_of(claim.account.queue).settings.guarantee;
  const auto found = guarantee.find(guarantee.contains(resource) ? resource : "");
  return claim.total.contains(resource) && found != guarantee.end() && found->second.amount > 0;
}

const Tally<QueueRank>& Shares::queue_rank_of(const Claim& claim) {
  const Queue& queue = queues_[claim.account.queue];
  const auto is_covered = [&](const auto& entry) { return guarantees(claim, entry.first); };
  return std::ranges::any_of(claim.total, is_covered) ? queue.for_guaranteed : queue.for_others;
}

const Tally<double>& Shares::user_share_of(const Account& account) {
  return queues_[account.queue].users[account.user].share;
}

const std::multiset<std::int32_t>& Shares::reserved_priorities_in(const std::string& queue) {
  return queues_[queue].reserved_priorities;
}

std::optional<Limit> Shares::exceeded(const Claim& claim, Beside beside, const Lent* lent) const {
  if (!has_limits_) return std::nullopt;
  static const Tally<ResourceVector> nothing;
  const Queue& queue = queue_of(claim.account.queue);
  if (queue.settings.ceiling.empty() && queue.settings.user_limit.empty() &&
      settings_.resources.empty())
    return std::nullopt;
  const auto user = queue.users.find(claim.account.user);
  const Tally<ResourceVector>& own = user == queue.users.end() ? nothing : user->second.used;
  for (const auto& [resource, amount] : claim.total) {
    const auto declared = settings_.resources.find(resource);
    const std::array<
        std::tuple<Limit::Scope, std::optional<std::int64_t>, const Tally<ResourceVector>*>, 3>
        limits{{
            {Limit::Scope::user, resolve(queue.settings.user_limit, resource), &own},
            {Limit::Scope::queue, resolve(queue.settings.ceiling, resource), &queue.used},
            {Limit::Scope::cluster,
             declared == settings_.resources.end() ? std::nullopt : declared->second.total, &used_},
        }};
    for (const auto& [scope, most, sum] : limits) {
      if (!most) continue;
      std::int64_t used = beside == Beside::nothing ? 0 : sum->of(beside == Beside::held)[resource];
      if (lent != nullptr && scope != Limit::Scope::user)
        used -= (scope == Limit::Scope::queue ? lent->in_queue : lent->in_cluster)[resource];
      if (used + amount > *most)
        return Limit{scope,
                     claim.account,
                     resource,
                     *most,
                     used,
                     used - sum->held[resource],
                     own.held[resource],
                     amount};
    }
  }
  return std::nullopt;
}

std::map<Account, Tally<ResourceVector>> Shares::counts() const {
  std::map<Account, Tally<ResourceVector>> counts{{Account(), used_}};
  for (const auto& [name, queue] : queues_) {
    counts[{name}] = queue.used;
    for (const auto& [user_name, user] : queue.users) counts[{name, user_name}] = user.used;
  }
  std::erase_if(counts, [](const auto& entry) { return entry.second == Tally<ResourceVector>(); });
  return counts;
}

bool Shares::is_guaranteed(const std::string& queue, const ResourceVector& more) const {
  const Queue& own = queue_of(queue);
  bool covered = false;
  for (const auto& [resource, amount] : more) {
    const auto guarantee = resolve(own.settings.guarantee, resource);
    if (guarantee && own.used.held[resource] + amount > *guarantee) return false;
    covered = covered || guarantee;
  }
  return covered;
}

SmallMap<std::int64_t> Shares::surplus_of(const std::string& queue,
                                          const ResourceVector& resources) const {
  const Queue& own = queue_of(queue);
  SmallMap<std::int64_t> surplus;
  for (const auto& [resource, amount] : resources) {
    if (const auto guarantee = resolve(own.settings.guarantee, resource))
      surplus[resource] = own.used.held[resource] - *guarantee;
  }
  return surplus;
}

pb::QueueView Shares::view_of(const std::string& queue) const {
  const Queue& own = queue_of(queue);
  pb::QueueView view;
  view.set_name(queue);
  view.set_configured(settings_.queues.empty() ? queue == kDefaultQueue
                                               : !own.settings.name.empty());
  view.set_weight(own.settings.weight);
  std::set<std::string> resources;
  for (const auto& [name, amount] : on_nodes_) resources.insert(name);
  for (const auto& [name, declared] : settings_.resources) resources.insert(name);
  for (const Portions* portions :
       {&own.settings.guarantee, &own.settings.ceiling, &own.settings.user_limit}) {
    for (const auto& [name, portion] : *portions) resources.insert(name);
  }
  resources.erase("");
  for (const std::string& resource : resources) {
    auto& row = *view.add_rows();
    row.set_resource(resource);
    row.set_held(own.used.held[resource]);
    if (const auto amount = resolve(own.settings.guarantee, resource)) row.set_guarantee(*amount);
    if (const auto amount = resolve(own.settings.ceiling, resource)) row.set_ceiling(*amount);
    if (const auto amount = resolve(own.settings.user_limit, resource)) row.set_user_limit(*amount);
    if (settings_.resources.contains(resource)) row.set_unit(settings_.resources.at(resource).unit);
  }
  return view;
}

}  // namespace berth::core
