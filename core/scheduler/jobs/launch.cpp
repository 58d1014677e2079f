#include "core/scheduler/jobs/launch.hpp"

#include <algorithm>

#include "core/spec/host_variables.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/training.hpp"

namespace berth::core {
namespace {

std::string_view name_in(std::string_view entry) {
  return entry.substr(0, entry.find('='));
}

/// The group's variables replace the job's, and those in `own` replace both.
void set_environment(const JobDescription& job, const pb::GroupSpec& group,
                     const std::vector<std::string>& own, pb::Launch& launch) {
  std::map<std::string_view, std::string_view> over;
  for (const auto& entry : group.environment()) over[name_in(entry)] = entry;
  for (const auto& entry : own) over[name_in(entry)] = entry;
  const auto& inherited = job.spec().inherited();
  std::set<std::string_view> withheld;
  if (!group.image().empty()) withheld.insert(inherited.begin(), inherited.end());
  const auto is_passed_on = [&](std::string_view name) {
    return !over.contains(name) && !withheld.contains(name);
  };
  const std::vector<std::string_view> entries = job.environment();
  const bool passes_all = over.empty() && withheld.empty();
  launch.mutable_environment()->Reserve(static_cast<int>(entries.size() + over.size()));
  for (const std::string_view entry : entries) {
    if (passes_all || is_passed_on(name_in(entry)))
      launch.add_environment(entry.data(), entry.size());
  }
  for (const auto& [name, entry] : over) launch.add_environment(entry.data(), entry.size());
  for (const auto& name : inherited) {
    if (describes_host(name) && is_passed_on(name)) launch.add_inherited(name);
  }
}

void set_training_command(const pb::JobSpec& spec, std::uint64_t job, pb::Launch& launch) {
  const pb::Training paths = paths_of(spec, job);
  auto command = fill_placeholders({launch.command().begin(), launch.command().end()}, paths);
  // A path that the user gave may be meant for a file, so only Berth's own folder is created.
  const bool create = spec.training().checkpoint_path().empty();
  if (create) launch.set_checkpoint_dir(paths.checkpoint_path());
  launch.mutable_command()->Assign(command.begin(), command.end());
  if (launch.image().empty()) return;
  for (const std::string* path :
       {&paths.input_path(), &paths.checkpoint_path(), &paths.saved_model_path()}) {
    if (!path->starts_with('/')) continue;
    pb::Mount& shared = *launch.add_shared_paths();
    shared.set_source(*path);
    shared.set_target(*path);
    shared.set_writable(path != &paths.input_path());
  }
}

/// A file is emptied only if no other task and no earlier attempt has written to it.
pb::OutputFile output_file_for(const std::string& pattern, const pb::JobSpec& spec,
                               const pb::ContainerRef& container) {
  const pb::GroupSpec& group = spec.groups(static_cast<int>(container.group()));
  const std::map<char, std::string> values{{'j', std::to_string(container.job())},
                                           {'a', std::to_string(container.index())},
                                           {'s', group.name()},
                                           {'%', "%"}};
  std::string path;
  std::set<char> used;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const auto value = pattern[i] == '%' ? values.find(pattern[i + 1]) : values.end();
    if (value == values.end()) {
      path += pattern[i];
    } else {
      path += value->second;
      used.insert(pattern[++i]);
    }
  }
  pb::OutputFile file;
  file.set_path(std::move(path));
  file.set_truncate(container.attempt() == 1 && (spec.groups_size() == 1 || used.contains('s')) &&
                    ((group.count() == 1 && !spec.has_pool()) || used.contains('a')));
  return file;
}

pb::JobOutline outline_of(const pb::JobRecord& record) {
  pb::JobOutline outline;
  outline.set_name(record.spec().name());
  outline.set_submitted_at(record.submitted_at());
  for (const auto& group : record.spec().groups()) {
    auto& shape = *outline.add_groups();
    shape.set_name(group.name());
    shape.set_first_index(group.first_index());
    shape.set_count(group.count());
    *shape.mutable_resources() = group.resources();
  }
  return outline;
}

/// The variables that are set for this attempt alone.
std::vector<std::string> variables_of(const JobState& job, const pb::Assignment& assignment) {
  const pb::JobSpec& spec = job.spec();
  const TaskId id = id_of(assignment).task;
  const pb::GroupSpec& group = job.group_spec(id.group);
  const auto& fed = job.find(id)->fed().environment();
  std::vector<std::string> variables(fed.begin(), fed.end());
  if (spec.has_training()) {
    std::vector<const pb::Assignment*> all;
    for (const TaskId member : job.tasks_with(id.group))
      all.push_back(&last_attempt_of(*job.find(member)).assignment());
    variables = training_variables(spec, assignment, all);
  }
  if (job.group_count() > 1) variables.push_back("BERTH_STAGE=" + group.name());
  if (task_count(spec) > 1 && !spec.has_pool())
    variables.push_back(fmt::format("BERTH_TASK_COUNT={}", group.count()));
  if (assignment.has_executor())
    variables.push_back(fmt::format("BERTH_EXECUTOR={}", assignment.executor().index()));
  if (assignment.port() != 0) {
    variables.push_back("BERTH_HOST=" + assignment.host());
    variables.push_back(fmt::format("BERTH_PORT={}", assignment.port()));
  }
  return variables;
}

}  // namespace

pb::Launch make_launch(const JobState& job, const pb::Attempt& attempt) {
  const pb::JobSpec& spec = job.spec();
  const pb::ContainerRef& container = attempt.assignment().container();
  const pb::GroupSpec& group = job.group_spec(container.group());
  pb::Launch launch;
  *launch.mutable_assignment() = attempt.assignment();
  *launch.mutable_command() =
      spec.has_pool() ? job.find(id_of(container).task)->fed().command() : group.command();
  launch.set_working_dir(spec.working_dir());
  launch.set_time_limit_ms(spec.time_limit_ms());
  launch.set_grace_ms(spec.grace_ms());
  launch.set_umask(spec.umask());
  *launch.mutable_limits() = spec.limits();
  launch.set_default_cpu(group.resources().default_cpu());
  launch.set_attached(spec.attached());
  launch.set_image(group.image());
  launch.set_image_digest(job.progress(container.group()).image_digest());
  *launch.mutable_mounts() = group.mounts();
  launch.set_staged(!group.files().empty());
  for (const auto& request : group.resources().devices()) {
    if (!request.bitstream().empty()) launch.set_bitstream(request.bitstream());
  }
  *launch.mutable_outline() = outline_of(job.description().record());
  if (spec.has_console()) *launch.mutable_console() = spec.console();
  if (!spec.output_file().empty())
    *launch.mutable_output_file() = output_file_for(spec.output_file(), spec, container);
  if (!spec.error_file().empty())
    *launch.mutable_error_file() = output_file_for(spec.error_file(), spec, container);
  if (spec.has_training()) set_training_command(spec, container.job(), launch);
  set_environment(job.description(), group, variables_of(job, attempt.assignment()), launch);
  return launch;
}

}  // namespace berth::core
