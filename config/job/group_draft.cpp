#include "config/job/group_draft.hpp"

#include "base/text.hpp"
#include "config/yaml_file.hpp"
#include "core/model/constraint.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::config {

Expected<> GroupDraft::set(std::string_view key, std::string_view text) {
  auto& resources = *group_.mutable_resources();
  if (key == "gpu" || key == "fpga") return set_devices(std::string(key), text);
  if (key == "gpu_model" || key == "fpga_model" || key == "gpu_memory" || key == "topology" ||
      key == "bitstream")
    return set_requirement(key, trim(text));
  if (key == "array" || key == "tasks" || key == "max_running") return set_count(key, text);
  if (key == "cpu")
    return parse_cpu(text).map(
        [&](Amount cpu) { resources.set_cpu(note_rounding("cpu", text, cpu)); });
  if (key == "memory")
    return parse_size(text).map([&](std::int64_t bytes) { resources.set_memory_bytes(bytes); });
  if (key == "barrier")
    return parse_bool(text).map([&](bool barrier) { group_.set_barrier(barrier); });
  if (key != "constraint")
    return parse_name(text).and_then(
        [&](std::string name) { return set_text(key, std::move(name)); });
  if (trim(text).empty()) return fail("it is empty");
  return core::Constraint::parse(text).map(
      [&](const core::Constraint&) { resources.set_constraint(std::string(trim(text))); });
}

Expected<> GroupDraft::set_text(std::string_view key, std::string text) {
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
    return fail("there is no setting '{}'", key);
  }
  return {};
}

Expected<> GroupDraft::set_count(std::string_view key, std::string_view text) {
  if (key != "array") {
    return count_up_to(core::kMaxTasksPerJob)(text).map([&](std::uint64_t number) {
      const auto count = static_cast<std::uint32_t>(number);
      if (key == "tasks") group_.clear_first_index();
      key == "tasks" ? group_.set_count(count) : group_.set_max_running(count);
    });
  }
  // Slurm's way of writing max_running.
  const auto percent = text.find('%');
  return parse_index_range(text.substr(0, percent)).and_then([&](IndexRange range) {
    group_.set_first_index(range.first);
    group_.set_count(range.count);
    return percent == text.npos ? Expected<>() : set_count("max_running", text.substr(percent + 1));
  });
}

Expected<> GroupDraft::set_requirement(std::string_view key, std::string_view text) {
  if (text.empty()) return fail("it is empty");
  if (key == "gpu_memory") {
    return parse_size(text).map(
        [&](std::int64_t bytes) { devices_["gpu"].set_memory_bytes(bytes); });
  }
  if (key == "gpu_model") devices_["gpu"].set_model(std::string(text));
  if (key == "fpga_model") devices_["fpga"].set_model(std::string(text));
  if (key == "bitstream") devices_["fpga"].set_bitstream(std::string(text));
  if (key != "topology") return {};
  spread_ = to_lower(text) == "spread";
  if (spread_ || to_lower(text) == "pack") return {};
  return fail("'{}' is neither pack nor spread", printable(text));
}

Expected<> GroupDraft::set_devices(const std::string& kind, std::string_view amount) {
  const std::string name = to_lower(kind);
  return parse_device_amount(amount).map(
      [&](Amount parsed) { devices_[name].set_amount(note_rounding(name, amount, parsed)); });
}

Expected<> GroupDraft::set_counted(const std::string& name, std::string_view quantity) {
  // Only the scheduler knows the unit of a bare number, which may well have decimals.
  return parse_quantity(quantity, "k").map([&](std::int64_t) { counted_[name] = trim(quantity); });
}

Expected<> GroupDraft::set_resources(std::string_view pairs) {
  const std::map<std::string, std::string_view> known{
      {"memory", "memory"}, {"memory-mb", "memory"}, {"vcores", "cpu"}, {"cpu", "cpu"},
      {"gpu", "gpu"},       {"yarn.io/gpu", "gpu"},  {"fpga", "fpga"},  {"yarn.io/fpga", "fpga"}};
  for (std::size_t end = 0; end != pairs.npos; pairs.remove_prefix(end + 1)) {
    end = pairs.find(',');
    const std::string_view pair = trim(pairs.substr(0, end));
    const auto equals = pair.find('=');
    if (equals == pair.npos)
      return fail("'{}' is not NAME=AMOUNT, as in memory=4G,vcores=2,gpu=1", printable(pair));
    const std::string name(trim(pair.substr(0, equals)));
    std::string amount(pair.substr(equals + 1));
    if (name == "memory-mb" && parse_count(amount, UINT64_MAX)) amount += 'M';
    const auto key = known.find(to_lower(name));
    if (const auto taken =
            key == known.end() ? set_counted(name, amount) : set(key->second, amount);
        !taken)
      return fail("{}: {}", name, taken.error().message);
  }
  return {};
}

void GroupDraft::set_command(const std::vector<std::string>& command) {
  group_.mutable_command()->Assign(command.begin(), command.end());
}

std::int64_t GroupDraft::note_rounding(const std::string& resource, std::string_view text,
                                       Amount amount) {
  notices_.erase(resource);
  if (amount.rounded) {
    notices_[resource] = fmt::format("{} {} is rounded down to {}: amounts have four decimals",
                                     trim(text), resource, format_amount(amount.value));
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
    request.set_spread(spread_ && request.amount() > kWhole);
  }
  for (const auto& [name, text] : counted_) {
    auto& counted = *group.mutable_resources()->add_counted();
    counted.set_name(name);
    counted.set_text(text);
  }
  return group;
}

}  // namespace berth::config
