#include "core/scheduler/dispatch/vacancy.hpp"

#include <algorithm>
#include <ranges>

namespace berth::core {
namespace {

/// For the exact search: on one node, and for one claim.
constexpr int kMaxSetsTried = 500;
constexpr int kMaxSetsInAll = 20'000;

using Occupants = std::vector<const Occupant*>;

struct Cost {
  std::int64_t ends_by = 0;
  double weight = 0;
  double size = 0;

  auto operator<=>(const Cost&) const = default;
};

/// A way to fit some of a member's tasks on one candidate.
struct Option {
  Occupants leaving;
  std::uint32_t tasks = 0;
  Cost cost;  // Weight and size are for each task.
};

/// In devices; the CPUs only break ties.
double size_of(const Occupant& occupant) {
  double size = 0;
  for (const auto* held : occupant.held) {
    size += static_cast<double>(held->cpu()) / kMaxAmount;
    for (const auto& device : held->devices()) size += static_cast<double>(device.share());
  }
  return size;
}

Cost cost_of(const Occupants& leaving, Goal goal) {
  Cost cost;
  for (const Occupant* occupant : leaving) {
    if (goal == Goal::soonest) cost.ends_by = std::max(cost.ends_by, occupant->ends_by);
    cost.weight += static_cast<double>(occupant->weight);
    cost.size += size_of(*occupant);
  }
  return cost;
}

bool allows(const ResourceVector& allowance, const Occupant& occupant) {
  return occupant.draws.empty() || std::ranges::any_of(occupant.draws, [&](const auto& entry) {
           return allowance[entry.first] > 0;
         });
}

bool allows(ResourceVector allowance, const Occupants& occupants) {
  return std::ranges::all_of(occupants, [&](const Occupant* occupant) {
    const bool allowed = allows(allowance, *occupant);
    allowance -= occupant->draws;
    return allowed;
  });
}

/// Works out the best option of one candidate for one member.
class OccupantSearch {
 public:
  OccupantSearch(const CandidateNode& candidate, const pb::Resources& resources, Goal goal,
                 ResourceVector allowance, int& sets_in_all)
      : occupants_(candidate.occupants),
        room_(candidate.room),
        allowance_(std::move(allowance)),
        resources_(resources),
        goal_(goal),
        sets_in_all_(sets_in_all) {}

  std::optional<Option> best(std::uint32_t most) {
    if (const auto tasks = room_.count_fitting(resources_, most); tasks > 0)
      return Option{.tasks = tasks};
    for (const Occupant& occupant : occupants_) by_promise_.push_back(&occupant);
    std::ranges::stable_sort(by_promise_, {}, [&](const Occupant* occupant) {
      return std::pair(goal_ == Goal::soonest ? occupant->ends_by : 0,
                       static_cast<double>(occupant->weight) / size_of(*occupant));
    });
    most = fitting_without(by_promise_, most);
    std::optional<Option> best;
    // One large occupant that makes room for several tasks may beat a small one for each.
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
  void leave(const Occupant* occupant) {
    for (const auto* held : occupant->held) room_.give(*held);
    allowance_ -= occupant->draws;
  }

  void stay(const Occupant* occupant) {
    for (const auto* held : occupant->held) room_.take(*held);
    allowance_ += occupant->draws;
  }

  [[nodiscard]] bool suffices() const {
    return room_.count_fitting(resources_, wanted_) == wanted_;
  }

  std::uint32_t fitting_without(const Occupants& leaving, std::uint32_t most) {
    for (const Occupant* occupant : leaving) leave(occupant);
    const std::uint32_t count = room_.count_fitting(resources_, most);
    for (const Occupant* occupant : leaving) stay(occupant);
    return count;
  }

  bool search() {
    search_greedily();
    if (goal_ == Goal::soonest || found_.size() == occupants_.size()) return !found_.empty();
    found_cost_ = cost_of(found_, goal_);
    improved_ = false;
    sets_left_ = std::min(kMaxSetsTried, sets_in_all_);
    sets_in_all_ -= sets_left_;
    Occupants chosen;
    try_sets(0, chosen);
    sets_in_all_ += sets_left_;
    return !found_.empty();
  }

  /// Takes the cheapest and largest until they suffice, and then spares those that it can.
  void search_greedily() {
    Occupants taken;
    for (auto next = by_promise_.begin(); next != by_promise_.end() && !suffices(); ++next) {
      if (allows(allowance_, **next)) leave(taken.emplace_back(*next));
    }
    const bool enough = suffices();
    found_.clear();
    for (const Occupant* occupant : std::views::reverse(taken)) {
      stay(occupant);
      if (enough && !suffices()) leave(found_.emplace_back(occupant));
    }
    std::ranges::reverse(found_);
    for (const Occupant* occupant : found_) stay(occupant);
  }

  void try_sets(std::size_t from, Occupants& chosen) {
    for (std::size_t next = from; next < occupants_.size() && sets_left_ > 0; ++next) {
      --sets_left_;
      const Occupant* occupant = chosen.emplace_back(&occupants_[next]);
      const Cost cost = cost_of(chosen, goal_);
      // The first set that is as good replaces the greedy one, which ignored the occupants' order.
      const bool promising =
          found_.empty() || cost < found_cost_ || (!improved_ && cost == found_cost_);
      if (promising && allows(allowance_, *occupant)) {
        leave(occupant);
        if (suffices()) {
          found_ = chosen;
          found_cost_ = cost;
          improved_ = true;
        } else {
          try_sets(next + 1, chosen);
        }
        stay(occupant);
      }
      chosen.pop_back();
    }
  }

  const std::vector<Occupant>& occupants_;
  Occupants by_promise_;
  Room room_;
  ResourceVector allowance_;
  const pb::Resources& resources_;
  Goal goal_;
  int& sets_in_all_;
  std::uint32_t wanted_ = 1;
  Occupants found_;
  Cost found_cost_;
  bool improved_ = false;
  int sets_left_ = 0;
};

/// Fits a claim on candidates that are all together, by taking the best option again and again.
class VacancySearch {
 public:
  VacancySearch(const Claim& claim, std::vector<CandidateNode> candidates, Goal goal,
                ResourceVector allowance, int& sets_left)
      : claim_(claim),
        candidates_(std::move(candidates)),
        goal_(goal),
        allowance_(std::move(allowance)),
        sets_left_(sets_left) {}

  std::optional<std::pair<Cost, Vacancy>> run() {
    for (const auto& member : claim_.members) {
      options_.assign(candidates_.size(), {});
      for (std::uint32_t left = member.count; left > 0;) {
        const auto best = best_candidate(member, claim_.apart.empty() ? left : 1);
        if (!best) return std::nullopt;
        left -= apply(member, *best);
      }
    }
    return std::pair(cost_, std::move(result_));
  }

 private:
  struct Known {
    bool current = false;
    Option option;  // With no tasks if there is none.
    std::int64_t free =
        0;  // Of the candidate's devices. The tightest leaves the most to other members.
  };

  std::optional<std::size_t> best_candidate(const Claim::Member& member, std::uint32_t most) {
    std::optional<std::size_t> best;
    for (std::size_t i = 0; i < candidates_.size(); ++i) {
      const pb::NodeStatus& node = candidates_[i].room.status();
      auto& [current, option, free] = options_[i];
      if (!claim_.apart.empty() && taken_.contains(attribute_of(node, claim_.apart))) continue;
      if (!current || option.tasks > most ||
          (!option.leaving.empty() && !allows(allowance_, option.leaving))) {
        OccupantSearch search(candidates_[i], member.resources, goal_, allowance_, sets_left_);
        option =
            (claim_.allows(member, node) ? search.best(most) : std::nullopt).value_or(Option());
        current = true;
        free = 0;
        for (const auto& device : node.devices())
          free += claim_.members.size() > 1 ? candidates_[i].room.free_share(device) : 0;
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
    // Removing one moves the others, so they are copied first.
    std::vector<Occupant> leaving;
    for (const Occupant* occupant : option.leaving) {
      leaving.push_back(*occupant);
      allowance_ -= occupant->draws;
    }
    for (const Occupant& occupant : leaving) {
      remove(occupant, position);
      for (std::size_t i = 0; occupant.gang && i < candidates_.size(); ++i) remove(occupant, i);
    }

    CandidateNode& candidate = candidates_[position];
    options_[position].current = false;
    if (!claim_.apart.empty()) taken_.insert(attribute_of(candidate.room.status(), claim_.apart));
    for (std::uint32_t i = 0; i < option.tasks; ++i) {
      result_.plan.push_back(
          slot_for(member, candidate.node,
                   candidate.room.pick(member.resources).value_or(std::vector<pb::DeviceShare>())));
      candidate.room.take(result_.plan.back().assignment());
    }
    return option.tasks;
  }

  /// Takes the occupant, or another part of its gang, off one candidate.
  void remove(const Occupant& leaving, std::size_t position) {
    CandidateNode& candidate = candidates_[position];
    const auto occupant = std::ranges::find_if(candidate.occupants, [&](const Occupant& other) {
      return leaving.gang ? other.gang == leaving.gang : other.held == leaving.held;
    });
    if (occupant == candidate.occupants.end()) return;
    for (const auto* held : occupant->held) {
      candidate.room.give(*held);
      result_.leaving.push_back(holder_id_of(*held));
    }
    candidate.occupants.erase(occupant);
    options_[position] = {};
  }

  const Claim& claim_;
  std::vector<CandidateNode> candidates_;
  Goal goal_;
  ResourceVector allowance_;
  int& sets_left_;
  std::vector<Known> options_;   // By candidate, for the member in hand.
  std::set<std::string> taken_;  // Values of `apart`.
  Cost cost_;
  Vacancy result_;
};

}  // namespace

std::optional<Vacancy> find_vacancy(const Claim& claim, std::vector<CandidateNode> candidates,
                                    Goal goal, const ResourceVector& allowance) {
  std::map<std::string, std::size_t> positions;
  std::vector<std::vector<CandidateNode>> by_value;
  for (CandidateNode& candidate : candidates) {
    const auto [entry, is_new] = positions.try_emplace(
        claim.together.empty() ? "" : attribute_of(candidate.room.status(), claim.together),
        positions.size());
    if (is_new) by_value.emplace_back();
    by_value[entry->second].push_back(std::move(candidate));
  }
  int sets_left = kMaxSetsInAll;
  std::optional<std::pair<Cost, Vacancy>> best;
  for (auto& together : by_value) {
    auto found = VacancySearch(claim, std::move(together), goal, allowance, sets_left).run();
    if (found && (!best || found->first < best->first)) best = std::move(found);
    if (best && best->second.leaving.empty()) break;
  }
  if (!best) return std::nullopt;
  return std::move(best->second);
}

}  // namespace berth::core
