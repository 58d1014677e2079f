#include "core/spec/catalog.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"
#include "core/model/capacity.hpp"
#include "core/model/constraint.hpp"
#include "core/spec/surroundings.hpp"

namespace berth::core {
namespace {

template <class Map>
std::string list_names(const Map& map) {
  if (map.empty()) return "the scheduler's configuration declares none";
  std::vector<std::string> names;
  std::ranges::copy(std::views::keys(map), std::back_inserter(names));
  return fmt::format("the scheduler's configuration has {}", fmt::join(names, ", "));
}

/// What the job says itself wins, and a device amount of 0 with no requirements means none.
void merge_profile(const pb::Resources& profile, pb::Resources& own) {
  if (own.cpu() == 0) own.set_cpu(profile.cpu());
  if (own.memory_bytes() == 0) own.set_memory_bytes(profile.memory_bytes());
  for (const auto& offered : profile.devices()) {
    auto& devices = *own.mutable_devices();
    const auto asked = std::ranges::find(devices, offered.kind(), &pb::DeviceRequest::kind);
    if (asked == devices.end()) {
      *devices.Add() = offered;
    } else if (asked->amount() != 0 || has_requirements(*asked)) {
      pb::DeviceRequest merged = offered;
      merged.MergeFrom(*asked);
      *asked = std::move(merged);
    }
  }
  for (const auto& counted : profile.counted()) {
    if (std::ranges::count(own.counted(), counted.name(), &pb::Count::name) == 0)
      *own.add_counted() = counted;
  }
  if (own.constraint().empty()) {
    own.set_constraint(profile.constraint());
  } else if (!profile.constraint().empty()) {
    own.set_constraint(fmt::format("({}) and ({})", profile.constraint(), own.constraint()));
  }
}

Expected<> resolve_count(const SharingSettings& settings, pb::Count& counted,
                         std::vector<std::string>& notices) {
  const auto found = settings.resources.find(counted.name());
  if (found == settings.resources.end()) {
    return fail("there is no counted resource '{}'; {}", printable(counted.name()),
                list_names(settings.resources));
  }
  const CountedResource& declared = found->second;
  const auto amount = parse_quantity(counted.text(), declared.unit);
  if (!amount) return fail("{}: {}", counted.name(), amount.error().message);
  if (declared.maximum && *amount > *declared.maximum) {
    return fail("{} {} is above the maximum of {} for one task", trim(counted.text()),
                counted.name(), format_quantity(*declared.maximum, declared.unit));
  }
  counted.set_amount(*amount == 0 ? 0 : std::max(*amount, declared.minimum));
  const std::string shown = format_quantity(counted.amount(), declared.unit);
  if (counted.amount() != *amount) {
    notices.push_back(fmt::format("{} {} is raised to the minimum, {}", trim(counted.text()),
                                  counted.name(), shown));
  }
  counted.set_text(shown);
  counted.set_cluster_wide(declared.total.has_value());
  return {};
}

Expected<> resolve_shape(const SharingSettings& settings, pb::Resources& shape,
                         std::vector<std::string>& notices) {
  if (!shape.profile().empty()) {
    const auto profile = settings.profiles.find(shape.profile());
    if (profile == settings.profiles.end()) {
      return fail("there is no profile '{}'; {}", printable(shape.profile()),
                  list_names(settings.profiles));
    }
    shape.clear_profile();
    merge_profile(profile->second, shape);
  }
  for (const auto& request : shape.devices()) {
    if (settings.resources.contains(request.kind())) {
      return fail("{0} is a counted resource, not a device kind; ask for it with --resource {0}=N",
                  request.kind());
    }
  }
  auto& all = *shape.mutable_counted();
  for (auto& counted : all) {
    if (auto resolved = resolve_count(settings, counted, notices); !resolved) return resolved;
  }
  all.erase(std::ranges::remove(all, 0, &pb::Count::amount).begin(), all.end());
  return {};
}

const QueueSettings* default_queue(const SharingSettings& settings, const Caller& caller) {
  const auto* named =
      find_queue(settings, settings.default_queue.empty() ? kDefaultQueue : settings.default_queue);
  if (named != nullptr && may_use(*named, caller)) return named;
  const auto first = std::ranges::find_if(
      settings.queues, [&](const QueueSettings& queue) { return may_use(queue, caller); });
  return first == settings.queues.end() ? nullptr : &*first;
}

/// Labels win over the node's configuration, and that over its devices.
void gather_attributes(const pb::NodeRecord& node, pb::NodeStatus& status) {
  std::map<std::string, std::set<std::string>> all;
  for (const auto& device : status.devices()) {
    if (!device.model().empty()) all[device.kind() + ".model"].insert(device.model());
    for (const auto& attribute : device.attributes())
      all[device.kind() + '.' + attribute.key()].insert(attribute.value());
  }
  for (const auto* attributes : {&node.status().attributes(), &node.labels()}) {
    for (const auto& attribute : *attributes) all[attribute.key()] = {attribute.value()};
  }
  all[std::string(kNodeAttribute)] = {node.name()};
  status.clear_attributes();
  for (const auto& [key, values] : all) {
    for (const auto& value : values) {
      auto& attribute = *status.add_attributes();
      attribute.set_key(key);
      attribute.set_value(value);
    }
  }
}

void gather_counts(const SharingSettings& settings, const pb::NodeRecord& node,
                   pb::NodeStatus& status) {
  status.clear_counted();
  for (const auto& offered : node.status().counted()) {
    const auto declared = settings.resources.find(offered.name());
    Expected<std::int64_t> amount =
        fail("the scheduler's configuration does not declare it for nodes");
    if (declared != settings.resources.end() && !declared->second.total)
      amount = parse_quantity(offered.text(), declared->second.unit);
    if (!amount) {
      status.add_warnings(fmt::format("its resource {} is not offered: {}", offered.name(),
                                      amount.error().message));
      continue;
    }
    auto& counted = *status.add_counted() = offered;
    counted.set_amount(*amount);
    counted.set_text(format_quantity(*amount, declared->second.unit));
  }
}

}  // namespace

Expected<std::vector<std::string>> resolve_resources(const SharingSettings& settings,
                                                     pb::JobSpec& spec) {
  std::vector<std::string> notices;
  for (auto* shape : shapes_of(spec)) {
    if (const auto resolved = resolve_shape(settings, *shape, notices); !resolved)
      return tl::unexpected(resolved.error());
  }
  return notices;
}

void resolve_images(const SharingSettings& settings, pb::JobSpec& spec) {
  const auto usual = settings.images.find(spec.training().framework());
  for (auto& group : *spec.mutable_groups()) {
    if (group.image().empty() && usual != settings.images.end()) group.set_image(usual->second);
    if (group.image() == kNoImage) group.clear_image();
  }
}

const QueueSettings* find_queue(const SharingSettings& settings, const std::string& name) {
  const auto found = std::ranges::find(settings.queues, name, &QueueSettings::name);
  return found == settings.queues.end() ? nullptr : &*found;
}

bool may_use(const QueueSettings& queue, const Caller& caller) {
  const auto is_member = [&](const std::string& group) { return caller.groups.contains(group); };
  return caller.admin || !queue.users || queue.users->contains(caller.name) ||
         (!caller.remote && queue.users->contains(std::to_string(caller.uid))) ||
         std::ranges::any_of(queue.groups, is_member);
}

Expected<std::string> choose_queue(const SharingSettings& settings, const Caller& caller,
                                   const pb::JobSpec& spec) {
  if (settings.queues.empty() && (spec.queue().empty() || spec.queue() == kDefaultQueue))
    return kDefaultQueue;
  const std::string user = label_of(user_of(caller));
  const auto* queue =
      spec.queue().empty() ? default_queue(settings, caller) : find_queue(settings, spec.queue());
  if (queue == nullptr && spec.queue().empty())
    return fail("no queue is open to {}; ask an admin", user);
  if (queue == nullptr)
    return fail("there is no queue {}; 'berth queues' lists them", spec.queue());
  if (!may_use(*queue, caller))
    return fail("queue {} is not open to {}; 'berth queues' shows which are", queue->name, user);
  if (!caller.admin && queue->max_priority && spec.priority() > *queue->max_priority) {
    return fail("priority {} is above the max_priority of queue {}, which is {}", spec.priority(),
                queue->name, *queue->max_priority);
  }
  return queue->name;
}

pb::NodeStatus effective_status(const SharingSettings& settings, const pb::NodeRecord& node) {
  pb::NodeStatus status = node.status();
  for (const auto& order : node.drains()) {
    for (auto& device : *status.mutable_devices()) {
      if (order.device().empty() ||
          (device.id() != order.device() && device.parent() != order.device()))
        continue;
      device.set_withheld(device.withheld().empty() ? describe(order)
                                                    : device.withheld() + "; " + describe(order));
    }
  }
  gather_attributes(node, status);
  gather_counts(settings, node, status);
  return status;
}

std::string format_resource(const SharingSettings& settings, const std::string& resource,
                            std::int64_t amount) {
  if (resource == "memory") return format_size(std::min(amount, kMaxBytes));
  const auto declared = settings.resources.find(resource);
  return declared == settings.resources.end() ? format_amount(amount)
                                              : format_quantity(amount, declared->second.unit);
}

}  // namespace berth::core
