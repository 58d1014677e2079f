#include "core/scheduler/dispatch/clearing.hpp"

#include <algorithm>
#include <ranges>

namespace berth::core {
namespace {

/// For the exact search: on one node, and for one claim.
constexpr int kMaxSetsTried = 500;
constexpr int kMaxSetsInAll = 20'000;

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

bool allows(const Amounts& allowance, const Tenant& tenant) {
  return tenant.draws.empty() || std::ranges::any_of(tenant.draws, [&](const auto& entry) {
           return amount_in(allowance, entry.first) > 0;
         });
}

bool allows(Amounts allowance, const Tenants& tenants) {
  return std::ranges::all_of(tenants, [&](const Tenant* tenant) {
    const bool allowed = allows(allowance, *tenant);
    add_to(allowance, tenant->draws, -1);
    return allowed;
  });
}

/// Works out the best option of one site for one member.
class SiteSearch {
 public:
  SiteSearch(const Site& site, const pb::Resources& resources, Goal goal, Amounts allowance,
             int& sets_in_all)
      : tenants_(site.tenants),
        room_(site.room),
        allowance_(std::move(allowance)),
        resources_(resources),
        goal_(goal),
        sets_in_all_(sets_in_all) {}

  std::optional<Option> best(std::uint32_t most) {
    if (const auto tasks = room_.count_fitting(resources_, most); tasks > 0)
      return Option{.tasks = tasks};
    for (const Tenant& tenant : tenants_) by_promise_.push_back(&tenant);
    std::ranges::stable_sort(by_promise_, {}, [&](const Tenant* tenant) {
      return std::pair(goal_ == Goal::soonest ? tenant->ends_by : 0,
                       static_cast<double>(tenant->weight) / size_of(*tenant));
    });
    most = fitting_without(by_promise_, most);
    std::optional<Option> best;
    // One large tenant that makes room for several tasks may beat a small one for each.
    for (wanted_ = 1; most > 0 && search(); wanted_ = std::min(2 * wanted_, most)) {
      Option option{found_, fitting_without(found_, most), cost_of(found_, goal_)};
      option.cost.weight /= option.tasks;
      option.cost.size /= option.tasks;
      if (!best || option.cost <= best->cost) best = std::move(option);
      if (wanted_ == most) break;
    }
    return best;
  }

 private:
  void leave(const Tenant* tenant) {
    for (const auto* held : tenant->held) room_.give(*held);
    add_to(allowance_, tenant->draws, -1);
  }

  void stay(const Tenant* tenant) {
    for (const auto* held : tenant->held) room_.take(*held);
    add_to(allowance_, tenant->draws);
  }

  [[nodiscard]] bool suffices() const {
    return room_.count_fitting(resources_, wanted_) == wanted_;
  }

  std::uint32_t fitting_without(const Tenants& leaving, std::uint32_t most) {
    for (const Tenant* tenant : leaving) leave(tenant);
    const std::uint32_t count = room_.count_fitting(resources_, most);
    for (const Tenant* tenant : leaving) stay(tenant);
    return count;
  }

  bool search() {
    search_greedily();
    if (goal_ == Goal::soonest || found_.size() == tenants_.size()) return !found_.empty();
    found_cost_ = cost_of(found_, goal_);
    improved_ = false;
    sets_left_ = std::min(kMaxSetsTried, sets_in_all_);
    sets_in_all_ -= sets_left_;
    Tenants chosen;
    try_sets(0, chosen);
    sets_in_all_ += sets_left_;
    return !found_.empty();
  }

  /// Takes the cheapest and largest until they suffice, and then spares those that it can.
  void search_greedily() {
    Tenants taken;
    for (auto next = by_promise_.begin(); next != by_promise_.end() && !suffices(); ++next) {
      if (allows(allowance_, **next)) leave(taken.emplace_back(*next));
    }
    const bool enough = suffices();
    found_.clear();
    for (const Tenant* tenant : std::views::reverse(taken)) {
      stay(tenant);
      if (enough && !suffices()) leave(found_.emplace_back(tenant));
    }
    std::ranges::reverse(found_);
    for (const Tenant* tenant : found_) stay(tenant);
  }

  void try_sets(std::size_t from, Tenants& chosen) {
    for (std::size_t next = from; next < tenants_.size() && sets_left_ > 0; ++next) {
      --sets_left_;
      const Tenant* tenant = chosen.emplace_back(&tenants_[next]);
      const Cost cost = cost_of(chosen, goal_);
      // The first set that is as good replaces the greedy one, which ignored the tenants' order.
      const bool promising =
          found_.empty() || cost < found_cost_ || (!improved_ && cost == found_cost_);
      if (promising && allows(allowance_, *tenant)) {
        leave(tenant);
        if (suffices()) {
          found_ = chosen;
          found_cost_ = cost;
          improved_ = true;
        } else {
          try_sets(next + 1, chosen);
        }
        stay(tenant);
      }
      chosen.pop_back();
    }
  }

  const std::vector<Tenant>& tenants_;
  Tenants by_promise_;
  Room room_;
  Amounts allowance_;
  const pb::Resources& resources_;
  Goal goal_;
  int& sets_in_all_;
  std::uint32_t wanted_ = 1;
  Tenants found_;
  Cost found_cost_;
  bool improved_ = false;
  int sets_left_ = 0;
};

/// Fits a claim on sites that are all together, by taking the best option again and again.
class Clearing {
 public:
  Clearing(const Claim& claim, std::vector<Site> sites, Goal goal, Amounts allowance,
           int& sets_left)
      : claim_(claim),
        sites_(std::move(sites)),
        goal_(goal),
        allowance_(std::move(allowance)),
        sets_left_(sets_left) {}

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

  std::optional<std::size_t> best_site(const Claim::Member& member, std::uint32_t most) {
    std::optional<std::size_t> best;
    for (std::size_t i = 0; i < sites_.size(); ++i) {
      const pb::NodeStatus& node = sites_[i].room.status();
      auto& [current, option, free] = options_[i];
      if (!claim_.apart.empty() && taken_.contains(attribute_of(node, claim_.apart))) continue;
      if (!current || option.tasks > most ||
          (!option.leaving.empty() && !allows(allowance_, option.leaving))) {
        SiteSearch search(sites_[i], member.resources, goal_, allowance_, sets_left_);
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
    std::vector<ContainerId> ids;
    for (const Tenant* tenant : option.leaving) {
      ids.push_back(tenant->id);
      add_to(allowance_, tenant->draws, -1);
    }
    for (const ContainerId id : ids) {
      remove(id, position);
      for (std::size_t i = 0; id.attempt == 0 && i < sites_.size(); ++i) remove(id, i);
    }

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

  void remove(ContainerId id, std::size_t position) {
    Site& site = sites_[position];
    const auto tenant = std::ranges::find(site.tenants, id, &Tenant::id);
    if (tenant == site.tenants.end()) return;
    for (const auto* held : tenant->held) {
      site.room.give(*held);
      result_.leaving.push_back(id_of(*held));
    }
    site.tenants.erase(tenant);
    options_[position] = {};
  }

  const Claim& claim_;
  std::vector<Site> sites_;
  Goal goal_;
  Amounts allowance_;
  int& sets_left_;
  std::vector<Known> options_;   // By site, for the member in hand.
  std::set<std::string> taken_;  // Values of `apart`.
  Cost cost_;
  Clearance result_;
};

}  // namespace

std::optional<Clearance> clear_room(const Claim& claim, std::vector<Site> sites, Goal goal,
                                    const Amounts& allowance) {
  std::map<std::string, std::size_t> positions;
  std::vector<std::vector<Site>> neighbourhoods;
  for (Site& site : sites) {
    const auto [entry, is_new] = positions.try_emplace(
        claim.together.empty() ? "" : attribute_of(site.room.status(), claim.together),
        positions.size());
    if (is_new) neighbourhoods.emplace_back();
    neighbourhoods[entry->second].push_back(std::move(site));
  }
  int sets_left = kMaxSetsInAll;
  std::optional<std::pair<Cost, Clearance>> best;
  for (auto& neighbours : neighbourhoods) {
    auto found = Clearing(claim, std::move(neighbours), goal, allowance, sets_left).run();
    if (found && (!best || found->first < best->first)) best = std::move(found);
    if (best && best->second.leaving.empty()) break;
  }
  if (!best) return std::nullopt;
  return std::move(best->second);
}

}  // namespace berth::core
