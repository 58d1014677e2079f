// All that a node needs to start one attempt.

#include <algorithm>

#include "core/model/encoding.hpp"
#include "core/node/host_variables.hpp"
#include "core/scheduler/jobs/job.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/training.hpp"

namespace berth::core {
namespace {

std::string_view name_in(std::string_view entry) {
  return entry.substr(0, entry.find('='));
}

/// `own` are set over the job's, and later ones win.
void append_environment(const pb::JobSpec& spec, std::string_view packed,
                        const pb::GroupSpec& group, const std::vector<std::string>& own,
                        std::string& launch) {
  std::map<std::string_view, std::string_view> over;
  for (const auto& entry : group.environment()) over[name_in(entry)] = entry;
  for (const auto& entry : own) over[name_in(entry)] = entry;
  std::set<std::string_view> withheld;
  if (!group.image().empty()) withheld.insert(spec.inherited().begin(), spec.inherited().end());
  constexpr int kField = pb::Launch::kEnvironmentFieldNumber;
  static_assert(kField == pb::JobSpec::kEnvironmentFieldNumber);
  launch.reserve(launch.size() + packed.size());
  if (over.empty() && withheld.empty()) launch += std::exchange(packed, {});
  while (!packed.empty()) {
    const std::string_view entry = take_field(packed);
    if (const auto name = name_in(entry); !over.contains(name) && !withheld.contains(name))
      append_field(launch, kField, entry);
  }
  for (const auto& [name, entry] : over) append_field(launch, kField, entry);
  for (const auto& name : spec.inherited()) {
    if (describes_host(name) && !over.contains(name) && !withheld.contains(name))
      append_field(launch, pb::Launch::kInheritedFieldNumber, name);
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

}  // namespace

std::string Job::launch_for(const pb::Attempt& attempt) const {
  const pb::Assignment& held = attempt.assignment();
  const pb::GroupSpec& own = group_spec(held.container().group());
  pb::Launch launch;
  *launch.mutable_assignment() = held;
  *launch.mutable_command() = own.command();
  launch.set_working_dir(spec().working_dir());
  launch.set_time_limit_ms(spec().time_limit_ms());
  launch.set_grace_ms(spec().grace_ms());
  launch.set_umask(spec().umask());
  *launch.mutable_limits() = spec().limits();
  launch.set_attached(spec().attached());
  launch.set_image(own.image());
  launch.set_image_digest(progress(held.container().group()).image_digest());
  *launch.mutable_mounts() = own.mounts();
  launch.set_staged(!own.files().empty());
  for (const auto& request : own.resources().devices()) {
    if (!request.bitstream().empty()) launch.set_bitstream(request.bitstream());
  }
  *launch.mutable_outline() = outline_of(record_);

  if (spec().has_console()) *launch.mutable_console() = spec().console();
  if (!spec().output_file().empty())
    *launch.mutable_output_file() = output_file_for(spec().output_file(), spec(), held.container());
  if (!spec().error_file().empty())
    *launch.mutable_error_file() = output_file_for(spec().error_file(), spec(), held.container());

  std::vector<std::string> variables;
  if (spec().has_pool()) {
    const pb::FedTask& fed = tasks_.at(id_of(held).task).fed();
    *launch.mutable_command() = fed.command();
    variables.assign(fed.environment().begin(), fed.environment().end());
  }
  if (spec().has_training()) {
    std::vector<const pb::Assignment*> all;
    all.reserve(tasks_.size());
    for (const auto& [id, task] : tasks_) all.push_back(&task.attempts().rbegin()->assignment());
    variables = training_variables(spec(), held, all);
    set_training_command(spec(), record_.id(), launch);
  }
  if (group_count() > 1) variables.push_back("BERTH_STAGE=" + own.name());
  if (task_count(spec()) > 1 && !spec().has_pool())
    variables.push_back(fmt::format("BERTH_TASK_COUNT={}", own.count()));
  if (held.has_executor())
    variables.push_back(fmt::format("BERTH_EXECUTOR={}", held.executor().index()));
  if (held.port() != 0)
    variables.insert(variables.end(),
                     {"BERTH_HOST=" + held.host(), fmt::format("BERTH_PORT={}", held.port())});
  std::string encoded = launch.SerializeAsString();
  append_environment(spec(), environment_, own, variables, encoded);
  return encoded;
}

}  // namespace berth::core
