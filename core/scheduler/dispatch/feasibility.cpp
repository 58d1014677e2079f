#include "core/scheduler/dispatch/feasibility.hpp"

#include <algorithm>

#include "core/scheduler/dispatch/vacancy.hpp"
#include "core/scheduler/explain/shortage.hpp"
#include "core/scheduler/explain/wait_text.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

constexpr auto kNever = Failure::Code::never_fits;

/// Fails if no node is of a kind that the member may run on.
Expected<> check_some_node_suits(const Claim& claim, const Claim::Member& member,
                                 const std::vector<CandidateNode>& nodes) {
  const auto any_node = [&](const auto& holds) {
    return std::ranges::any_of(
        nodes, [&](const CandidateNode& node) { return holds(node.room.status()); });
  };
  if (any_node([&](const pb::NodeStatus& node) { return claim.allows(member, node); })) return {};
  if (member.in_image && !nodes.empty() &&
      !any_node([](const pb::NodeStatus& node) { return node.runs_images(); })) {
    return fail(kNever, "no node could ever run it, since none runs images: {}",
                nodes.front().room.status().why_no_images());
  }
  if (!any_node([&](const pb::NodeStatus& node) { return member.constraint.holds_on(node); })) {
    return fail(
        kNever,
        "no node could ever hold {}, since none meets that constraint; 'berth label NODE' lists "
        "a node's attributes",
        describe(member.resources));
  }
  return fail(
      kNever,
      "no node could ever hold {}, since none that suits it has the attribute; 'berth label' "
      "sets one",
      describe(claim));
}

/// Looks at the nodes themselves, for a claim that their sizes do not settle.
Expected<> could_ever_hold(const NodeTable& nodes, Claim claim) {
  claim.together_value.clear();
  claim.apart_values_taken.clear();
  std::vector<CandidateNode> emptied;
  std::size_t enough = 1;
  for (const auto& [name, node] : nodes.all()) {
    const pb::NodeStatus& status = node.capacity.status();
    if (status.discovering() && status.devices().empty()) return {};
    emptied.push_back({.room = node.capacity.emptied(true)});
    // Mostly the first few nodes settle it.
    if (emptied.size() < enough && emptied.size() < nodes.all().size()) continue;
    if (find_vacancy(claim, emptied)) return {};
    enough *= 4;
  }
  for (const auto& member : claim.members) {
    if (auto suits = check_some_node_suits(claim, member, emptied); !suits) return suits;
  }
  Shortage shortage(claim);
  for (const CandidateNode& node : emptied) shortage.add_open_node("", node.room);
  return fail(kNever, "the cluster could never hold it: it {}, even with nothing else running",
              shortage.describe_room());
}

}  // namespace

Expected<> could_ever_start(const ClusterView& view, const Claim& claim) {
  bool sizes_settle_it = claim.size() == 1 && !claim.depends_on_siblings();
  for (const auto& member : claim.members) {
    if (auto fits =
            view.nodes.sizes().could_hold({member.resources, claim.user.uid(), claim.user.name()});
        !fits)
      return fits;
    sizes_settle_it = sizes_settle_it && !member.in_image &&
                      member.resources.constraint().empty() && member.resources.counted().empty();
  }
  if (const auto limit = view.shares.exceeded(claim, Shares::Beside::nothing))
    return fail(Failure::Code::limit, "it can never start: {}", describe(*limit, view.settings()));
  return sizes_settle_it ? Expected<>() : could_ever_hold(view.nodes, claim);
}

const Expected<>& could_ever_start(const ClusterView& view, const PendingClass& pending) {
  if (const std::uint64_t version = view.allocator.nodes_version();
      pending.feasibility_version != version) {
    pending.feasibility = could_ever_start(view, pending.claim);
    pending.feasibility_version = version;
  }
  return pending.feasibility;
}

}  // namespace berth::core
