#include "core/scheduler/clearing.hpp"

#include <algorithm>
#include <numeric>

namespace berth::core {
namespace {

/// For the exact search on one node.
constexpr int kMaxSetsTried = 500;

using Tenants = std::vector<const Tenant*>;

struct Cost {
  std::int64_t ends_by = 0;
  double weight = 0;
  double size = 0;

  auto operator<=>(const Cost&) const = default;
};

/// A way to fit some of a member's tasks on one site.
struct Option {
  Tenants leaving;
  std::uint32_t tasks = 0;
  Cost cost;  // Weight and size are for each task.
};

/// In devices; the CPUs only break ties.
double size_of(const Tenant& tenant) {
  double size = 0;
  for (const auto* held : tenant.held) {
    size += static_cast<double>(held->cpu()) / kMaxAmount;
    for (const auto& device : held->devices()) size += static_cast<double>(device.share());
  }
  return size;
}

Cost cost_of(const Tenants& leaving, Goal goal) {
  Cost cost;
  for (const Tenant* tenant : leaving) {
    if (goal == Goal::soonest) cost.ends_by = std::max(cost.ends_by, tenant->ends_by);
    cost.weight += static_cast<double>(tenant->weight);
    cost.size += size_of(*tenant);
  }
  return cost;
}

Room without(Room room, const Tenants& leaving) {
  for (const Tenant* tenant : leaving) {
    for (const auto* held : tenant->held) room.give(*held);
  }
  return room;
}

/// Works out the options of one site for one member.
class SiteSearch {
 public:
  SiteSearch(const Site& site, const pb::Resources& resources, Goal goal,
             std::function<bool(const Tenants&)> may_leave)
      : room_(site.room), resources_(resources), goal_(goal), may_leave_(std::move(may_leave)) {
    for (const Tenant& tenant : site.tenants) tenants_.push_back(&tenant);
  }

  std::optional<Option> best(std::uint32_t most) {
    if (const auto tasks = room_.count_fitting(resources_, most); tasks > 0)
      return Option{.tasks = tasks};
    most = without(room_, tenants_).count_fitting(resources_, most);
    if (most == 0) return std::nullopt;
    std::optional<Option> best;
    // One large tenant that makes room for several tasks may beat a small one for each.
    for (wanted_ = 1; search(); wanted_ = std::min(2 * wanted_, most)) {
      Option option{found_, without(room_, found_).count_fitting(resources_, most),
                    cost_of(found_, goal_)};
      option.cost.weight /= option.tasks;
      option.cost.size /= option.tasks;
      if (!best || option.cost < best->cost) best = std::move(option);
      if (wanted_ == most || goal_ == Goal::soonest) break;
    }
    return best;
  }

 private:
  [[nodiscard]] bool suffices(const Tenants& leaving) const {
    return without(room_, leaving).count_fitting(resources_, wanted_) == wanted_;
  }

  bool search() {
    const bool found = search_greedily();
    if (goal_ == Goal::soonest || (found && found_.size() == tenants_.size())) return found;
    if (!found) found_.clear();
    found_cost_ = cost_of(found_, goal_);
    improved_ = false;
    sets_left_ = kMaxSetsTried;
    Tenants chosen;
    try_sets(0, chosen);
    return !found_.empty();
  }

  /// Takes the cheapest and largest until they suffice, and then spares those that it can.
  bool search_greedily() {
    Tenants order = tenants_;
    std::ranges::stable_sort(order, {}, [&](const Tenant* tenant) {
      const double size = size_of(*tenant);
      return std::pair(goal_ == Goal::soonest ? tenant->ends_by : 0,
                       static_cast<double>(tenant->weight) / size);
    });
    found_.clear();
    bool enough = false;
    for (auto next = order.begin(); next != order.end() && !enough; ++next) {
      found_.push_back(*next);
      if (may_leave_(found_)) {
        enough = suffices(found_);
      } else {
        found_.pop_back();
      }
    }
    if (!enough) return false;
    for (auto i = std::ssize(found_) - 1; i-- > 0;) {
      Tenants fewer = found_;
      fewer.erase(fewer.begin() + i);
      if (suffices(fewer)) found_ = std::move(fewer);
    }
    return true;
  }

  void try_sets(std::size_t from, Tenants& chosen) {
    for (std::size_t next = from; next < tenants_.size() && sets_left_ > 0; ++next) {
      chosen.push_back(tenants_[next]);
      const Cost cost = cost_of(chosen, goal_);
      // The first set that is as good replaces the greedy one, which ignored the tenants' order.
      const bool promising =
          found_.empty() || cost < found_cost_ || (!improved_ && cost == found_cost_);
      if (promising && may_leave_(chosen)) {
        --sets_left_;
        if (suffices(chosen)) {
          found_ = chosen;
          found_cost_ = cost;
          improved_ = true;
        } else {
          try_sets(next + 1, chosen);
        }
      }
      chosen.pop_back();
    }
  }

  const Room& room_;
  const pb::Resources& resources_;
  Goal goal_;
  std::function<bool(const Tenants&)> may_leave_;
  Tenants tenants_;
  std::uint32_t wanted_ = 1;
  Tenants found_;
  Cost found_cost_;
  bool improved_ = false;
  int sets_left_ = 0;
};

/// Fits a claim on sites that are all together, by taking the best option again and again.
class Clearing {
 public:
  Clearing(const Claim& claim, std::vector<Site> sites, Goal goal, const MayLeave& may_leave)
      : claim_(claim), sites_(std::move(sites)), goal_(goal), may_leave_(may_leave) {}

  std::optional<std::pair<Cost, Clearance>> run() {
    for (const auto& member : claim_.members) {
      options_.assign(sites_.size(), {});
      for (std::uint32_t left = member.count; left > 0;) {
        const auto best = best_site(member, claim_.apart.empty() ? left : 1);
        if (!best) return std::nullopt;
        left -= apply(member, *best);
      }
    }
    return std::pair(cost_, std::move(result_));
  }

 private:
  struct Known {
    bool current = false;
    Option option;          // With no tasks if there is none.
    std::int64_t free = 0;  // Of the site's devices. The tightest leaves the most to other members.
  };

  [[nodiscard]] bool may_also_leave(const Tenants& more) const {
    if (!may_leave_ || more.empty()) return true;
    std::vector<ContainerId> all = gone_;
    for (const Tenant* tenant : more) all.push_back(tenant->id);
    return may_leave_(all);
  }

  std::optional<std::size_t> best_site(const Claim::Member& member, std::uint32_t most) {
    std::optional<std::size_t> best;
    for (std::size_t i = 0; i < sites_.size(); ++i) {
      const pb::NodeStatus& node = sites_[i].room.status();
      auto& [current, option, free] = options_[i];
      if (!claim_.apart.empty() && taken_.contains(attribute_of(node, claim_.apart))) continue;
      if (!current || option.tasks > most || !may_also_leave(option.leaving)) {
        SiteSearch search(sites_[i], member.resources, goal_,
                          [&](const Tenants& more) { return may_also_leave(more); });
        option =
            (claim_.allows(member, node) ? search.best(most) : std::nullopt).value_or(Option());
        current = true;
        free = 0;
        for (const auto& device : node.devices())
          free += claim_.members.size() > 1 ? sites_[i].room.free_share(device) : 0;
      }
      if (option.tasks == 0) continue;
      const Known& other = options_[best.value_or(i)];
      if (!best || std::tie(option.cost, other.option.tasks, free) <
                       std::tie(other.option.cost, option.tasks, other.free))
        best = i;
    }
    return best;
  }

  std::uint32_t apply(const Claim::Member& member, std::size_t position) {
    const Option option = options_[position].option;
    const Cost cost = cost_of(option.leaving, goal_);
    cost_ = {std::max(cost_.ends_by, cost.ends_by), cost_.weight + cost.weight,
             cost_.size + cost.size};
    const std::size_t before = gone_.size();
    for (const Tenant* tenant : option.leaving) gone_.push_back(tenant->id);
    for (const ContainerId id : std::span(gone_).subspan(before)) remove(id);

    Site& site = sites_[position];
    options_[position].current = false;
    if (!claim_.apart.empty()) taken_.insert(attribute_of(site.room.status(), claim_.apart));
    for (std::uint32_t i = 0; i < option.tasks; ++i) {
      result_.plan.push_back(
          slot_for(member, site.node,
                   site.room.pick(member.resources).value_or(std::vector<pb::DeviceShare>())));
      site.room.take(result_.plan.back().assignment());
    }
    return option.tasks;
  }

  void remove(ContainerId id) {
    for (std::size_t i = 0; i < sites_.size(); ++i) {
      auto& tenants = sites_[i].tenants;
      const auto tenant = std::ranges::find(tenants, id, &Tenant::id);
      if (tenant == tenants.end()) continue;
      for (const auto* held : tenant->held) {
        sites_[i].room.give(*held);
        result_.leaving.push_back(id_of(*held));
      }
      tenants.erase(tenant);
      options_[i] = {};
    }
  }

  const Claim& claim_;
  std::vector<Site> sites_;
  Goal goal_;
  const MayLeave& may_leave_;
  std::vector<Known> options_;  // By site, for the member in hand.
  std::vector<ContainerId> gone_;
  std::set<std::string> taken_;  // Values of `apart`.
  Cost cost_;
  Clearance result_;
};

}  // namespace

std::optional<Clearance> clear_room(const Claim& claim, std::vector<Site> sites, Goal goal,
                                    const MayLeave& may_leave) {
  std::map<std::string, std::size_t> positions;
  std::vector<std::vector<Site>> neighbourhoods;
  for (Site& site : sites) {
    const auto [entry, is_new] = positions.try_emplace(
        claim.together.empty() ? "" : attribute_of(site.room.status(), claim.together),
        positions.size());
    if (is_new) neighbourhoods.emplace_back();
    neighbourhoods[entry->second].push_back(std::move(site));
  }
  std::optional<std::pair<Cost, Clearance>> best;
  for (auto& neighbours : neighbourhoods) {
    auto found = Clearing(claim, std::move(neighbours), goal, may_leave).run();
    if (found && (!best || found->first < best->first)) best = std::move(found);
    if (best && best->second.leaving.empty()) break;
  }
  if (!best) return std::nullopt;
  return std::move(best->second);
}

}  // namespace berth::core
