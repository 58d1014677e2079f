#include "core/job_spec.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "core/text.hpp"

namespace berth::core {
namespace {

constexpr int kMaxGroups = 64;
constexpr std::size_t kMaxNameBytes = 256;
constexpr std::size_t kMaxPathBytes = 4096;
constexpr std::size_t kSha256Digits = 64;
constexpr std::uint32_t kDefaultUmask = 022;

bool has_nul(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

Result<> check_wishes(const pb::DeviceRequest& request) {
  const bool has_wishes =
      !request.model().empty() || request.memory_bytes() != 0 || !request.bitstream().empty();
  if (request.amount() == 0 && has_wishes)
    return fail("the job describes its {0}, but asks for none; add --{0} 1", request.kind());
  if (request.model().size() > kMaxNameBytes)
    return fail("a model has at most {} bytes", kMaxNameBytes);
  if (request.memory_bytes() < 0 || request.memory_bytes() > kMaxBytes)
    return fail("a device's memory is at most {}", format_size(kMaxBytes));
  const std::string& image = request.bitstream();
  if (image.empty()) return {};
  if (request.kind() != "fpga") return fail("a bitstream is for FPGAs, not for {}", request.kind());
  if (request.amount() < kWhole)
    return fail("a bitstream needs whole FPGAs, since loading it would disturb whoever shares one");
  if (image.size() > kMaxPathBytes || has_nul(image) ||
      (!image.starts_with('/') && image.find('/') != image.npos) ||
      request.bitstream_sha256().size() > kSha256Digits) {
    return fail("the bitstream '{}' is neither an absolute path nor an id",
                printable(image.substr(0, kMaxNameBytes)));
  }
  return {};
}

/// YARN's way of naming an image.
void take_requested_image(pb::JobSpec& spec) {
  constexpr std::string_view kPrefix = "REQUESTED_FPGA_IP_ID=";
  for (const auto& entry : spec.environment()) {
    if (!entry.starts_with(kPrefix)) continue;
    for (auto& group : *spec.mutable_groups()) {
      for (auto& request : *group.mutable_resources()->mutable_devices()) {
        if (request.kind() == "fpga" && request.amount() > 0 && request.bitstream().empty()) {
          request.set_bitstream(std::string(trim(std::string_view(entry).substr(kPrefix.size()))));
        }
      }
    }
  }
}

Result<> normalize(pb::Resources& resources) {
  if (resources.cpu() == 0) resources.set_cpu(kWhole);
  if (resources.cpu() < kMinCpu || resources.cpu() > kMaxAmount) {
    return fail("cpu must be from {} to {}", format_amount(kMinCpu), format_amount(kMaxAmount));
  }
  const auto memory = resources.memory_bytes();
  if (memory != 0 && (memory < kMiB || memory > kMaxBytes)) {
    return fail("memory must be from 1M to {}, or 0 for no limit", format_size(kMaxBytes));
  }
  std::map<std::string, pb::DeviceRequest> by_kind;
  for (const auto& request : resources.devices()) {
    const auto amount = request.amount();
    if (!is_plain_name(request.kind())) {
      return fail("'{}' is not a device kind; {}", printable(request.kind()), kPlainNameRule);
    }
    if (request.kind() == "cpu" || request.kind() == "memory") {
      return fail("{0} is not a device kind; it has its own setting, '{0}'", request.kind());
    }
    if (amount < 0 || amount > kMaxAmount || (amount > kWhole && amount % kWhole != 0)) {
      return fail("{} must be a share below 1 or a whole number", request.kind());
    }
    if (auto checked = check_wishes(request); !checked) return checked;
    if (!by_kind.emplace(request.kind(), request).second) {
      return fail("{} is asked for twice", request.kind());
    }
  }
  resources.clear_devices();
  for (auto& [kind, request] : by_kind) {
    if (request.amount() != 0) *resources.add_devices() = std::move(request);
  }
  return {};
}

Result<> normalize(pb::GroupSpec& group) {
  if (group.name().empty()) group.set_name("main");
  if (group.count() == 0) group.set_count(1);
  if (!is_plain_name(group.name())) {
    return fail("'{}' is not a group name; {}", printable(group.name()), kPlainNameRule);
  }
  if (group.command().empty() || group.command(0).empty()) return fail("the job has no command");
  if (std::ranges::any_of(group.command(), has_nul)) return fail("the command holds a NUL byte");
  if (group.first_index() > std::numeric_limits<std::uint32_t>::max() - group.count()) {
    return fail("the task indices are too large");
  }
  return normalize(*group.mutable_resources());
}

Result<> check_process_settings(const pb::JobSpec& spec) {
  if (!spec.working_dir().starts_with('/') || has_nul(spec.working_dir())) {
    return fail("the working folder '{}' is not an absolute path", printable(spec.working_dir()));
  }
  for (const auto& entry : spec.environment()) {
    if (entry.starts_with('=') || entry.find('=') == std::string::npos || has_nul(entry)) {
      return fail("the environment entry '{}' is not NAME=VALUE", printable(entry));
    }
  }
  for (const auto milliseconds : {spec.time_limit_ms(), spec.grace_ms()}) {
    if (milliseconds < 0 || milliseconds > kMaxDuration.count()) {
      return fail("the time limit and the grace period must be from 0 to {}",
                  format_duration(kMaxDuration));
    }
  }
  return {};
}

}  // namespace

Result<pb::JobSpec> normalize(pb::JobSpec spec) {
  if (spec.ByteSizeLong() > kMaxSpecBytes) {
    return fail("the job's command and environment are above the limit of {}",
                format_size(kMaxSpecBytes));
  }
  if (spec.groups().empty()) return fail("the job has no command");
  if (spec.groups_size() > kMaxGroups) return fail("a job has at most {} groups", kMaxGroups);
  if (spec.name().size() > kMaxNameBytes) return fail("a name has at most {} bytes", kMaxNameBytes);
  if (spec.retries() > kMaxRetries) return fail("a job has at most {} retries", kMaxRetries);
  if (spec.working_dir().empty()) spec.set_working_dir("/");
  if (!spec.has_grace_ms()) spec.set_grace_ms(kDefaultGrace.count());
  spec.set_umask(spec.has_umask() ? spec.umask() & 0777U : kDefaultUmask);
  if (auto checked = check_process_settings(spec); !checked) return tl::unexpected(checked.error());

  take_requested_image(spec);
  std::uint64_t tasks = 0;
  std::set<std::string> names;
  for (auto& group : *spec.mutable_groups()) {
    if (auto checked = normalize(group); !checked) return tl::unexpected(checked.error());
    if (!names.insert(group.name()).second) return fail("two groups are named {}", group.name());
    tasks += group.count();
  }
  if (tasks > kMaxTasksPerJob) {
    return fail("the job has {} tasks, above the limit of {}", tasks, kMaxTasksPerJob);
  }
  if (spec.name().empty()) {
    const auto& program = spec.groups(0).command(0);
    spec.set_name(program.substr(program.rfind('/') + 1, kMaxNameBytes));
  }
  return spec;
}

std::uint32_t task_count(const pb::JobSpec& spec) {
  std::uint32_t count = 0;
  for (const auto& group : spec.groups()) count += group.count();
  return count;
}

std::uint32_t ended_tasks(const pb::JobStatus& status) {
  return status.succeeded() + status.failed() + status.cancelled() + status.lost();
}

std::string describe(const pb::Resources& resources) {
  std::string text;
  for (const auto& request : resources.devices()) {
    std::vector<std::string> wishes;
    if (!request.model().empty()) wishes.push_back(request.model());
    if (request.memory_bytes() != 0)
      wishes.push_back("at least " + format_size(request.memory_bytes()));
    if (!request.bitstream().empty())
      wishes.push_back(request.bitstream().substr(request.bitstream().rfind('/') + 1));
    if (request.spread()) wishes.emplace_back("spread");
    text += fmt::format("{} {}{}, ", format_amount(request.amount()), request.kind(),
                        wishes.empty() ? "" : fmt::format(" ({})", fmt::join(wishes, ", ")));
  }
  text += fmt::format("{} cpu", format_amount(resources.cpu()));
  if (resources.memory_bytes() != 0) {
    text += fmt::format(", {} memory", format_size(resources.memory_bytes()));
  }
  return text;
}

bool is_finished(pb::State state) {
  return state != pb::PENDING && state != pb::RUNNING;
}

std::string state_name(pb::State state) {
  return to_lower(pb::State_Name(state));
}

}  // namespace berth::core
