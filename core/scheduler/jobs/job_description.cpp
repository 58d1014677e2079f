#include "core/scheduler/jobs/job_description.hpp"

#include <map>
#include <numeric>

#include "core/model/settings.hpp"
#include "core/model/users.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// The outline is missing if the node has lost its store too. The job then gets the smallest shape
/// that holds the container.
pb::JobSpec spec_of(const pb::ContainerReport& report) {
  pb::JobSpec spec;
  spec.set_name(report.has_outline() ? usable_name(report.outline().name()) : "unknown");
  *spec.mutable_groups() = report.outline().groups();
  if (spec.groups().empty()) {
    const auto& assignment = report.assignment();
    auto& group = *spec.add_groups();
    group.set_count(assignment.container().index() + 1);
    group.mutable_resources()->set_cpu(assignment.cpu());
    group.mutable_resources()->set_memory_bytes(assignment.memory_bytes());
    std::map<std::string, std::int64_t> amounts;
    for (const auto& device : assignment.devices()) amounts[device.kind()] += device.share();
    for (const auto& [kind, amount] : amounts) {
      auto& request = *group.mutable_resources()->add_devices();
      request.set_kind(kind);
      request.set_amount(amount);
    }
  }
  return spec;
}

}  // namespace

JobDescription::JobDescription(pb::JobRecord record)
    : record_(std::move(record)),
      account_{spec().queue().empty() ? kDefaultQueue : spec().queue(), label_of(record_.user())} {
  // Clearing the field would keep the memory of its strings.
  Words entries;
  entries.Swap(record_.mutable_spec()->mutable_environment());
  record_bytes_ = record_.ByteSizeLong();
  set_environment(entries);
  for (const auto& group : spec().groups())
    constraints_.push_back(constraint_of(group.resources()));
}

void JobDescription::set_environment(const Words& entries) {
  std::size_t size = 0;
  for (const auto& entry : entries) size += entry.size() + 1;
  environment_.clear();
  environment_.reserve(size);
  for (const auto& entry : entries) environment_.append(entry).push_back('\0');
}

std::vector<std::string_view> JobDescription::environment() const {
  std::vector<std::string_view> entries;
  for (std::size_t at = 0; at < environment_.size(); at += entries.back().size() + 1)
    entries.emplace_back(&environment_[at]);
  return entries;
}

std::vector<std::uint32_t> JobDescription::members_of(std::uint32_t group) const {
  if (!spec().gang()) return {group};
  std::vector<std::uint32_t> all(group_count());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::string JobDescription::title_of(TaskId id) const {
  if (spec().has_training()) return fmt::format("{}-{}", group_spec(id.group).name(), id.index);
  if (group_count() == 1) return fmt::format("task {}", id.index);
  return fmt::format("task {} of {}", id.index, group_spec(id.group).name());
}

void JobDescription::set_pool_size(std::uint32_t tasks) {
  record_.mutable_spec()->mutable_groups(0)->set_count(tasks);
}

void JobDescription::write_record(Writes& writes) const {
  pb::JobRecord& whole = *put(writes).mutable_job() = record_;
  for (const std::string_view entry : environment())
    whole.mutable_spec()->add_environment(entry.data(), entry.size());
}

std::optional<std::uint32_t> gang_of(const pb::JobSpec& spec, std::uint32_t group) {
  if (spec.gang()) return 0;
  if (std::cmp_less(group, spec.groups_size()) && spec.groups(static_cast<int>(group)).barrier())
    return group;
  return std::nullopt;
}

std::set<std::uint64_t> dependencies_of(const pb::JobSpec& spec) {
  std::set<std::uint64_t> ids(spec.after_ok().begin(), spec.after_ok().end());
  ids.insert(spec.after_any().begin(), spec.after_any().end());
  return ids;
}

Constraint constraint_of(const pb::Resources& resources) {
  return Constraint::parse(resources.constraint()).value_or(Constraint());
}

Expected<pb::JobRecord> record_from_outline(const pb::ContainerReport& report) {
  if (!report.assignment().has_user()) return fail("its owner is unknown");
  pb::JobSpec spec = spec_of(report);
  // Only a job with commands passes the checks.
  for (auto& group : *spec.mutable_groups()) group.add_command("unknown");
  return normalize(std::move(spec)).map([&](pb::JobSpec checked) {
    for (auto& group : *checked.mutable_groups()) group.clear_command();
    checked.clear_working_dir();
    pb::JobRecord record;
    record.set_id(report.assignment().container().job());
    *record.mutable_user() = report.assignment().user();
    *record.mutable_spec() = std::move(checked);
    record.set_submitted_at(report.outline().submitted_at());
    record.set_outline_only(true);
    return record;
  });
}

}  // namespace berth::core
