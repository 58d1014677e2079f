#include "config/job_draft.hpp"

#include <array>

#include "core/job_spec.hpp"
#include "core/text.hpp"

namespace berth::config {
namespace {

constexpr std::array<JobSetting, 14> kSettings{{
    {"gpu", "X", "GPUs for each task: a whole number, or a share of one such as 0.25"},
    {"gpu_model", "MODEL", "Only GPUs of this model, such as A100 or 'A100 80GB,H100'"},
    {"gpu_memory", "SIZE", "Only GPUs with at least this much memory each"},
    {"topology", "HOW", "Several devices: pack takes the best-linked (default), spread the worst"},
    {"fpga", "N", "FPGAs for each task"},
    {"bitstream", "FILE",
     "Load this image into the FPGAs first: a file, or an id in the node's library"},
    {"cpu", "X", "CPUs for each task, reserved and enforced (default 1)"},
    {"memory", "SIZE", "Memory for each task, such as 4G (default: no limit)"},
    {"array", "FIRST-LAST", "Run one task for each index, given as BERTH_TASK_INDEX"},
    {"time_limit", "TIME", "Stop a task after this long, such as 90s or 1h30m"},
    {"grace", "TIME", "Time between SIGTERM and the kill when a task is stopped (default 10s)"},
    {"retries", "N", "New attempts for a task that fails or is lost (default 0)"},
    {"name", "NAME", "A name for listings (default: the program's)"},
    {"working_dir", "DIR", "Where the job runs (default: the current folder)"},
}};

}  // namespace

std::string resolve_bitstream(const std::string& text, const std::filesystem::path& folder) {
  std::error_code ignored;
  const auto path = std::filesystem::absolute(folder / text, ignored).lexically_normal();
  return text.find('/') != std::string::npos || std::filesystem::is_regular_file(path, ignored)
             ? path.string()
             : text;
}

std::span<const JobSetting> job_settings() {
  return kSettings;
}

JobDraft::JobDraft() {
  spec_.add_groups();
}

core::Result<> JobDraft::set(std::string_view key, std::string_view text) {
  auto& resources = *group().mutable_resources();
  if (key == "gpu" || key == "fpga") return set_devices(std::string(key), text);
  if (key == "gpu_model" || key == "gpu_memory" || key == "topology" || key == "bitstream")
    return set_wish(key, core::trim(text));
  if (key == "cpu") {
    return core::parse_cpu(text).map(
        [&](core::Amount cpu) { resources.set_cpu(note_rounding("cpu", text, cpu)); });
  }
  if (key == "memory") {
    return core::parse_size(text).map(
        [&](std::int64_t bytes) { resources.set_memory_bytes(bytes); });
  }
  if (key == "array") {
    return core::parse_index_range(text).map([&](core::IndexRange range) {
      group().set_first_index(range.first);
      group().set_count(range.count);
    });
  }
  if (key == "time_limit" || key == "grace") {
    return core::parse_duration(text).map([&](core::Duration time) {
      key == "grace" ? spec_.set_grace_ms(time.count()) : spec_.set_time_limit_ms(time.count());
    });
  }
  if (key == "retries") {
    return core::parse_count(text, core::kMaxRetries).map([&](std::uint64_t count) {
      spec_.set_retries(static_cast<std::uint32_t>(count));
    });
  }
  if (key == "name") {
    spec_.set_name(std::string(text));
  } else if (key == "working_dir") {
    spec_.set_working_dir(std::string(text));
  } else {
    return core::fail("there is no setting '{}'", key);
  }
  return {};
}

core::Result<> JobDraft::set_wish(std::string_view key, std::string_view text) {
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

core::Result<> JobDraft::set_devices(const std::string& kind, std::string_view amount) {
  const std::string name = core::to_lower(kind);
  return core::parse_device_amount(amount).map(
      [&](core::Amount parsed) { devices_[name].set_amount(note_rounding(name, amount, parsed)); });
}

std::int64_t JobDraft::note_rounding(const std::string& resource, std::string_view text,
                                     core::Amount amount) {
  notices_.erase(resource);
  if (amount.rounded) {
    notices_[resource] = fmt::format("{} {} is rounded down to {}: amounts have four decimals",
                                     core::trim(text), resource, core::format_amount(amount.value));
  }
  return amount.value;
}

core::Result<> JobDraft::set_variable(const std::string& name, const std::string& value) {
  if (name.empty() || name.find('=') != std::string::npos) {
    return core::fail("'{}' is not a variable's name", core::printable(name));
  }
  own_[name] = value;
  return {};
}

void JobDraft::set_command(const std::vector<std::string>& command) {
  group().mutable_command()->Assign(command.begin(), command.end());
}

void JobDraft::inherit_environment(char* const* entries) {
  for (; *entries != nullptr; ++entries) {
    const std::string_view entry = *entries;
    const auto equals = entry.find('=');
    if (equals == 0 || equals == entry.npos) continue;
    inherited_.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
}

std::vector<std::string> JobDraft::notices() const {
  std::vector<std::string> texts;
  texts.reserve(notices_.size());
  for (const auto& [resource, text] : notices_) texts.push_back(text);
  return texts;
}

core::Result<pb::JobSpec> JobDraft::finish() const {
  pb::JobSpec spec = spec_;
  for (const auto& [kind, asked] : devices_) {
    auto& request = *spec.mutable_groups(0)->mutable_resources()->add_devices() = asked;
    request.set_kind(kind);
    request.set_spread(spread_ && request.amount() > core::kWhole);
  }
  auto variables = own_;
  // An inherited PWD would mislead a job that runs elsewhere.
  if (inherited_.contains("PWD")) variables.emplace("PWD", spec.working_dir());
  variables.insert(inherited_.begin(), inherited_.end());
  for (const auto& [name, value] : variables)
    spec.add_environment(fmt::format("{}={}", name, value));
  return core::normalize(std::move(spec));
}

}  // namespace berth::config
