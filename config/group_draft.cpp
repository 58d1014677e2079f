#include "config/group_draft.hpp"

#include "config/yaml_file.hpp"
#include "core/constraint.hpp"
#include "core/job_spec.hpp"
#include "core/text.hpp"

namespace berth::config {

core::Result<> GroupDraft::set(std::string_view key, std::string_view text) {
  auto& resources = *group_.mutable_resources();
  if (key == "gpu" || key == "fpga") return set_devices(std::string(key), text);
  if (key == "gpu_model" || key == "gpu_memory" || key == "topology" || key == "bitstream")
    return set_wish(key, core::trim(text));
  if (key == "array" || key == "tasks" || key == "max_running") return set_count(key, text);
  if (key == "cpu")
    return core::parse_cpu(text).map(
        [&](core::Amount cpu) { resources.set_cpu(note_rounding("cpu", text, cpu)); });
  if (key == "memory")
    return core::parse_size(text).map(
        [&](std::int64_t bytes) { resources.set_memory_bytes(bytes); });
  if (key == "barrier")
    return parse_bool(text).map([&](bool barrier) { group_.set_barrier(barrier); });
  if (key != "constraint")
    return parse_name(text).and_then(
        [&](std::string name) { return set_text(key, std::move(name)); });
  if (core::trim(text).empty()) return core::fail("it is empty");
  return core::Constraint::parse(text).map(
      [&](const core::Constraint&) { resources.set_constraint(std::string(core::trim(text))); });
}

core::Result<> GroupDraft::set_text(std::string_view key, std::string text) {
  if (key == "name") {
    group_.set_name(std::move(text));
  } else if (key == "after") {
    group_.add_after(std::move(text));
  } else if (key == "together") {
    group_.set_together(std::move(text));
  } else if (key == "apart") {
    group_.set_apart(std::move(text));
  } else if (key == "profile") {
    group_.mutable_resources()->set_profile(std::move(text));
  } else {
    return core::fail("there is no setting '{}'", key);
  }
  return {};
}

core::Result<> GroupDraft::set_count(std::string_view key, std::string_view text) {
  if (key != "array") {
    return count_up_to(core::kMaxTasksPerJob)(text).map([&](std::uint64_t number) {
      const auto count = static_cast<std::uint32_t>(number);
      if (key == "tasks") group_.clear_first_index();
      key == "tasks" ? group_.set_count(count) : group_.set_max_running(count);
    });
  }
  // Slurm's way of writing max_running.
  const auto percent = text.find('%');
  return core::parse_index_range(text.substr(0, percent)).and_then([&](core::IndexRange range) {
    group_.set_first_index(range.first);
    group_.set_count(range.count);
    return percent == text.npos ? core::Result<>()
                                : set_count("max_running", text.substr(percent + 1));
  });
}

core::Result<> GroupDraft::set_wish(std::string_view key, std::string_view text) {
  if (text.empty()) return core::fail("it is empty");
  if (key == "gpu_memory") {
    return core::parse_size(text).map(
        [&](std::int64_t bytes) { devices_["gpu"].set_memory_bytes(bytes); });
  }
  if (key == "gpu_model") devices_["gpu"].set_model(std::string(text));
  if (key == "bitstream") devices_["fpga"].set_bitstream(std::string(text));
  if (key != "topology") return {};
  spread_ = core::to_lower(text) == "spread";
  if (spread_ || core::to_lower(text) == "pack") return {};
  return core::fail("'{}' is neither pack nor spread", core::printable(text));
}

core::Result<> GroupDraft::set_devices(const std::string& kind, std::string_view amount) {
  const std::string name = core::to_lower(kind);
  return core::parse_device_amount(amount).map(
      [&](core::Amount parsed) { devices_[name].set_amount(note_rounding(name, amount, parsed)); });
}

core::Result<> GroupDraft::set_counted(const std::string& name, std::string_view quantity) {
  // Only the scheduler knows the unit of a bare number, which may well have decimals.
  return core::parse_quantity(quantity, "k").map([&](std::int64_t) {
    counted_[name] = core::trim(quantity);
  });
}

core::Result<> GroupDraft::set_resources(std::string_view pairs) {
  const std::map<std::string, std::string_view> known{
      {"memory", "memory"}, {"memory-mb", "memory"}, {"vcores", "cpu"}, {"cpu", "cpu"},
      {"gpu", "gpu"},       {"yarn.io/gpu", "gpu"},  {"fpga", "fpga"},  {"yarn.io/fpga", "fpga"}};
  for (std::size_t end = 0; end != pairs.npos; pairs.remove_prefix(end + 1)) {
    end = pairs.find(',');
    const std::string_view pair = core::trim(pairs.substr(0, end));
    const auto equals = pair.find('=');
    if (equals == pair.npos)
      return core::fail("'{}' is not NAME=AMOUNT, as in memory=4G,vcores=2,gpu=1",
                        core::printable(pair));
    const std::string name(core::trim(pair.substr(0, equals)));
    std::string amount(pair.substr(equals + 1));
    if (name == "memory-mb" && core::parse_count(amount, UINT64_MAX)) amount += 'M';
    const auto key = known.find(core::to_lower(name));
    if (const auto taken =
            key == known.end() ? set_counted(name, amount) : set(key->second, amount);
        !taken)
      return core::fail("{}: {}", name, taken.error());
  }
  return {};
}

void GroupDraft::set_command(const std::vector<std::string>& command) {
  group_.mutable_command()->Assign(command.begin(), command.end());
}

std::int64_t GroupDraft::note_rounding(const std::string& resource, std::string_view text,
                                       core::Amount amount) {
  notices_.erase(resource);
  if (amount.rounded) {
    notices_[resource] = fmt::format("{} {} is rounded down to {}: amounts have four decimals",
                                     core::trim(text), resource, core::format_amount(amount.value));
  }
  return amount.value;
}

pb::GroupSpec GroupDraft::finish(const SurroundingsDraft& shared) const {
  pb::GroupSpec group = group_;
  shared.apply_to(group);
  surroundings_.apply_to(group);
  for (const auto& [name, value] : surroundings_.variables)
    group.add_environment(fmt::format("{}={}", name, value));
  for (const auto& [kind, asked] : devices_) {
    auto& request = *group.mutable_resources()->add_devices() = asked;
    request.set_kind(kind);
    request.set_spread(spread_ && request.amount() > core::kWhole);
  }
  for (const auto& [name, text] : counted_) {
    auto& counted = *group.mutable_resources()->add_counted();
    counted.set_name(name);
    counted.set_text(text);
  }
  return group;
}

}  // namespace berth::config
