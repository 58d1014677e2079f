#include "config/daemon/sharing_config.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "config/job/job_draft.hpp"
#include "core/spec/catalog.hpp"
#include "core/spec/training.hpp"

namespace berth::config {
namespace {

using core::SharingSettings;
using Readers = std::map<std::string, Value::Reader>;

constexpr std::uint64_t kMaxWeight = 1000;
constexpr std::uint64_t kMaxReservations = 128;
constexpr std::size_t kMaxQueues = 1000;

/// Visits a map whose keys are names that the operator chooses.
Expected<> each_named(const Value& map,
                      const std::function<Expected<>(const std::string&, const Value&)>& read) {
  return map.each_entry([&](const std::string& key, const Value& value) -> Expected<> {
    const auto name = parse_name(key);
    return name ? read(*name, value) : value.error(name.error().message);
  });
}

Expected<> read_resource(const std::string& name, const Value& value, SharingSettings& settings) {
  if (name == "cpu" || name == "memory" || name == "gpu" || name == "fpga" || name == "devices") {
    return value.error("that name is Berth's own; choose another");
  }
  core::CountedResource& resource = settings.resources[name];
  std::map<std::string, Value> amounts;  // They are read once the unit is known.
  Readers readers{
      {"unit", parsed(resource.unit, [](std::string_view text) -> Expected<std::string> {
         if (parse_quantity("1", text)) return std::string(text);
         return fail("'{}' is not one of k, M, G, T, P, Ki, Mi, Gi, Ti and Pi", printable(text));
       })}};
  for (const char* key : {"minimum", "maximum", "total"}) {
    readers[key] = [&, key](const Value& amount) {
      amounts.emplace(key, amount);
      return Expected<>();
    };
  }
  if (auto read = value.read_keys(readers); !read) return read;
  const auto quantity = [&](std::string_view text) { return parse_quantity(text, resource.unit); };
  for (const auto& [key, amount] : amounts) {
    auto& optional = key == "total" ? resource.total : resource.maximum;
    if (auto read = (key == "minimum" ? parsed(resource.minimum, quantity)
                                      : parsed(optional, quantity))(amount);
        !read)
      return read;
  }
  if (resource.minimum > resource.maximum.value_or(resource.minimum))
    return value.error("its minimum is above its maximum");
  return {};
}

Expected<> read_profile(const std::string& name, const Value& value, SharingSettings& settings) {
  GroupDraft draft;
  return read_shape(value, draft).and_then([&]() -> Expected<> {
    pb::JobSpec trial;
    *trial.add_groups() = draft.finish();
    trial.mutable_groups(0)->add_command("true");
    settings.profiles[name] = trial.groups(0).resources();
    const auto checked = core::resolve_resources(settings, trial).and_then([&](const auto&) {
      return core::normalize(trial);
    });
    return checked ? Expected<>() : value.error(checked.error().message);
  });
}

Expected<core::Portion> parse_portion(const SharingSettings& settings, const std::string& resource,
                                      std::string_view text) {
  const std::string_view trimmed = trim(text);
  if (trimmed.ends_with('%')) {
    const auto percent = parse_amount(trimmed.substr(0, trimmed.size() - 1));
    if (!percent || percent->value > 100 * kWhole)
      return fail("'{}' is not from 0% to 100%", printable(text));
    return core::Portion{percent->value / 100, true};
  }
  const auto whole = [](std::int64_t amount) { return core::Portion{amount}; };
  if (resource.empty())
    return fail("name the resource, as in {{gpu: {}}}, or give a percentage of the cluster",
                printable(text));
  if (resource == "memory") return parse_size(text).map(whole);
  if (settings.resources.contains(resource))
    return parse_quantity(text, settings.resources.at(resource).unit).map(whole);
  return parse_amount(text).map([&](Amount amount) { return whole(amount.value); });
}

/// One percentage for everything, or a map with the keys of a job's resources.
Value::Reader portions_into(core::Portions& portions, const SharingSettings& settings) {
  return [&](const Value& value) {
    const auto read = [&](const std::string& resource, const Value& amount) {
      return parsed(portions[resource], [&](std::string_view text) {
        return parse_portion(settings, resource, text);
      })(amount);
    };
    if (!value.is_map() && !value.is_empty()) return read("", value);
    Readers readers{{"devices", [&](const Value& kinds) {
                       return each_named(kinds, [&](const std::string& kind, const Value& amount) {
                         return read(to_lower(kind), amount);
                       });
                     }}};
    for (const char* name : {"gpu", "fpga", "cpu", "memory"})
      readers[name] = std::bind_front(read, name);
    for (const auto& [name, resource] : settings.resources)
      readers[name] = std::bind_front(read, name);
    return value.read_keys(readers);
  };
}

std::optional<core::Portion> portion_of(const core::Portions& portions,
                                        const std::string& resource) {
  const auto found = portions.find(portions.contains(resource) ? resource : "");
  return found == portions.end() ? std::nullopt : std::optional(found->second);
}

Expected<> read_queue(const std::string& name, const Value& value, SharingSettings& settings) {
  if (settings.queues.size() == kMaxQueues)
    return value.error(fmt::format("a cluster has at most {} queues", kMaxQueues));
  core::QueueSettings queue{name};
  const auto allow = [&](bool groups) {
    return [&queue, groups](const Value& list) {
      auto& users = queue.users ? *queue.users : queue.users.emplace();
      return list.each_item([&](const Value& item) {
        return item.text().map([&](const std::string& text) {
          groups ? queue.groups.push_back(text) : void(users.insert(text));
        });
      });
    };
  };
  auto read = value.read_keys({
      {"guarantee", portions_into(queue.guarantee, settings)},
      {"ceiling", portions_into(queue.ceiling, settings)},
      {"user_limit", portions_into(queue.user_limit, settings)},
      {"weight", parsed(queue.weight, count_up_to(kMaxWeight))},
      {"users", allow(false)},
      {"groups", allow(true)},
      {"max_priority", parsed(queue.max_priority, parse_priority)},
      {"preemptible", parsed(queue.preemptible, parse_bool)},
  });
  if (!read) return read;
  for (const auto& [resource, guarantee] : queue.guarantee) {
    const auto ceiling = portion_of(queue.ceiling, resource);
    if (ceiling && ceiling->of_cluster == guarantee.of_cluster &&
        ceiling->amount < guarantee.amount) {
      return value.error(fmt::format("its guarantee{}{} is above its ceiling",
                                     resource.empty() ? "" : " of ", resource));
    }
  }
  settings.queues.push_back(std::move(queue));
  return {};
}

Expected<> check_percentages(const Value& queues, const SharingSettings& settings) {
  std::set<std::string> resources;
  for (const auto& queue : settings.queues) {
    for (const auto& [resource, portion] : queue.guarantee) resources.insert(resource);
  }
  for (const auto& resource : resources) {
    std::int64_t sum = 0;
    for (const auto& queue : settings.queues) {
      if (const auto portion = portion_of(queue.guarantee, resource);
          portion && portion->of_cluster)
        sum += portion->amount;
    }
    if (sum > kWhole) {
      return queues.error(fmt::format("the guarantees{}{} add up to {}%",
                                      resource.empty() ? "" : " of ", resource,
                                      format_amount(100 * sum)));
    }
  }
  return {};
}

Expected<> read_preemption(const Value& value, core::PreemptionSettings& preemption) {
  if (!value.is_map()) return parsed(preemption.enabled, parse_bool)(value);
  preemption.enabled = true;
  std::optional<bool> by_priority;
  auto read = value.read_keys({{"enabled", parsed(preemption.enabled, parse_bool)},
                               {"by_priority", parsed(by_priority, parse_bool)},
                               {"grace", parsed(preemption.grace, parse_duration)}});
  preemption.by_priority = by_priority.value_or(true);
  preemption.grants_priority = preemption.enabled && by_priority.value_or(false);
  return read;
}

Expected<IndexRange> parse_ports(std::string_view text) {
  auto range = parse_index_range(text);
  if (range && range->first >= 1024 && range->first + range->count <= 65536) return range;
  return fail("'{}' is not FIRST-LAST, from 1024 to 65535", printable(text));
}

Expected<std::string> parse_domain(std::string_view text) {
  std::string domain = to_lower(trim(text));
  if (domain.ends_with('.')) domain.pop_back();
  if (is_plain_name(domain) && domain.find_first_of("_:") == domain.npos &&
      domain.find("..") == domain.npos && domain.size() <= 60)
    return domain;
  return fail("'{}' is not a domain of up to 60 letters, digits, '-' and '.'", printable(text));
}

Expected<> read_default_queue(const Value& value, SharingSettings& settings) {
  return parsed(settings.default_queue, parse_name)(value).and_then([&]() -> Expected<> {
    if (core::find_queue(settings, settings.default_queue) != nullptr ||
        (settings.queues.empty() && settings.default_queue == core::kDefaultQueue))
      return {};
    return value.error(fmt::format("'queues' has no queue {}", settings.default_queue));
  });
}

}  // namespace

Expected<> read_sharing(const Value& root, Readers others, SharingSettings& settings) {
  const auto each = [&](auto read) {
    return [&settings, read](const Value& map) {
      return each_named(map, [&](const std::string& name, const Value& value) {
        return read(name, value, settings);
      });
    };
  };
  // Each may refer to those before it, wherever they stand in the file.
  const std::vector<std::pair<std::string, Value::Reader>> in_order{
      {"resources", each(read_resource)},
      {"profiles", each(read_profile)},
      {"queues",
       [&](const Value& queues) {
         return each(read_queue)(queues).and_then(
             [&] { return check_percentages(queues, settings); });
       }},
      {"default_queue", [&](const Value& value) { return read_default_queue(value, settings); }},
  };
  std::map<std::string, Value> found;
  for (const auto& [key, reader] : in_order) {
    others[key] = [&found, name = key](const Value& value) {
      found.emplace(name, value);
      return Expected<>();
    };
  }
  others["preemption"] = [&](const Value& value) {
    return read_preemption(value, settings.preemption);
  };
  others["images"] = [&](const Value& value) {
    Readers frameworks;
    for (const char* name : core::kFrameworks) {
      frameworks[name] = [&, name](const Value& image) {
        return image.text().map([&](const std::string& text) {
          settings.images[name] = resolve_image(text, image.folder());
        });
      };
    }
    return value.read_keys(frameworks);
  };
  others["ports"] = parsed(settings.ports, parse_ports);
  others["domain"] = parsed(settings.domain, parse_domain);
  others["max_reservations"] = parsed(settings.max_reservations, count_up_to(kMaxReservations));
  Expected<> read = root.read_keys(others);
  for (const auto& [key, reader] : in_order) {
    if (read && found.contains(key)) read = reader(found.at(key));
  }
  return read;
}

}  // namespace berth::config
