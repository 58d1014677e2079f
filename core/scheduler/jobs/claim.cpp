#include "core/scheduler/jobs/claim.hpp"

#include <fmt/compile.h>

#include <algorithm>

#include "core/model/capacity.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {

std::uint32_t Claim::size() const {
  std::uint32_t count = 0;
  for (const Member& member : members) count += member.count;
  return count;
}

bool Claim::is_large() const {
  std::int64_t devices = 0;
  for (const auto& request : members.front().resources.devices()) devices += request.amount();
  return devices > kWhole || size() > 1;
}

bool Claim::allows(const Member& member, const pb::NodeStatus& node) const {
  if (!excluded_nodes.empty() && excluded_nodes.contains(attribute_of(node, kNodeAttribute)))
    return false;
  if (!together.empty()) {
    const std::string& value = attribute_of(node, together);
    if (value.empty() || (!together_value.empty() && value != together_value)) return false;
  }
  if (!apart.empty()) {
    const std::string& value = attribute_of(node, apart);
    if (value.empty() || apart_values_taken.contains(value)) return false;
  }
  return (!member.in_image || node.runs_images()) && member.constraint.holds_on(node) &&
         admits_user(node, user.uid(), user.name());
}

bool Claim::has_member_sized_for(const Room& room) const {
  return std::ranges::any_of(members,
                             [&](const Member& member) { return room.fits(member.resources); });
}

bool Claim::has_member_for(const Room& room) const {
  return std::ranges::any_of(members, [&](const Member& member) {
    return room.fits(member.resources) && allows(member, room.status());
  });
}

std::string Claim::shape() const {
  std::string text;
  for (const Member& member : members) {
    const std::string resources = member.resources.SerializeAsString();
    text += fmt::format(FMT_COMPILE("{} {} {} {}:{}"), to_string(member.claimant), member.count,
                        member.in_image, resources.size(), resources);
  }
  return text;
}

std::string Claim::key() const {
  return fmt::format(FMT_COMPILE("{} {} {} {} {} {}:{}{}"), account.queue, longest.count(),
                     together, apart, user.uid(), account.user.size(), account.user, shape());
}

std::string describe(const Claim& claim) {
  std::vector<std::string> parts;
  for (const auto& member : claim.members) {
    const bool executor = member.claimant.is_executors();
    const std::string shape = describe(member.resources);
    if (claim.size() == 1) {
      parts.push_back(executor ? "an executor of " + shape : shape);
    } else {
      parts.push_back(fmt::format("{} {}{} of {}", member.count, executor ? "executor" : "task",
                                  member.count == 1 ? "" : "s", shape));
    }
  }
  std::string text =
      fmt::format("{}{}", fmt::join(parts, " and "), claim.size() == 1 ? "" : " at once");
  if (!claim.together.empty())
    text += fmt::format(", together by {}{}", claim.together,
                        claim.together_value.empty() ? "" : " (" + claim.together_value + ')');
  if (!claim.apart.empty()) text += ", apart by " + claim.apart;
  return text;
}

pb::Slot slot_for(const Claim::Member& member, std::string node,
                  std::vector<pb::DeviceShare> devices) {
  pb::Slot slot;
  slot.set_node(std::move(node));
  *slot.mutable_assignment() = assignment_for(member.resources, std::move(devices));
  set_claimant(slot, member.claimant);
  return slot;
}

}  // namespace berth::core
