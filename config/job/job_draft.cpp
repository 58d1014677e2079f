#include "config/job/job_draft.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "config/yaml_file.hpp"
#include "core/spec/inheritance.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/surroundings.hpp"

namespace berth::config {
namespace {

constexpr auto kTasks = JobSetting::Scope::tasks;
constexpr auto kShape = JobSetting::Scope::shape;

constexpr std::array<JobSetting, 29> kSettings{{
    {"gpu", "X", "GPUs for each task: a whole number, or a share of one such as 0.25", kShape},
    {"gpu_model", "MODEL", "Only GPUs of this model, such as A100 or 'A100 80GB,H100'", kShape},
    {"gpu_memory", "SIZE", "Only GPUs with at least this much memory each", kShape},
    {"topology", "HOW", "Several devices: pack takes the best-linked (default), spread the worst",
     kShape},
    {"fpga", "N", "FPGAs for each task", kShape},
    {"fpga_model", "MODEL", "Only FPGAs of this model, such as U250 or 'U250,U280'", kShape},
    {"bitstream", "FILE",
     "Load this image into the FPGAs first: a file, or an id in the node's library", kShape},
    {"cpu", "X",
     "CPUs for each task; a whole number gets its own cores (default: 1, and any idle ones)",
     kShape},
    {"memory", "SIZE", "Memory for each task, such as 4G (default: no limit)", kShape},
    {"profile", "NAME", "Take the resources that are left out from this profile of the cluster's",
     kShape},
    {"constraint", "TEST",
     "Only nodes with these attributes, such as 'rack in (r1, r2) and os != old'", kShape},
    {"array", "FIRST-LAST", "Run one task for each index, given as BERTH_TASK_INDEX", kTasks},
    {"max_running", "N", "Run at most this many of the tasks at a time", kTasks},
    {"gang", "", "Start all tasks at once or none, and stop all when one fails"},
    {"together", "BY",
     "Keep the tasks on one 'node', or on nodes alike in an attribute such as rack", kTasks},
    {"apart", "BY", "Give each task a 'node' of its own, or its own value of an attribute", kTasks},
    {"image", "IMAGE",
     "Run in this Docker or OCI image: a name in a registry or the local store, or an archive"},
    {"queue", "NAME",
     "The queue (default: the cluster's default, or the first that is open to you)"},
    {"priority", "N", "From -1000 to 1000; of your own jobs, higher goes first (default 0)"},
    {"after_ok", "ID,...", "Start once these jobs have succeeded; it is cancelled if one does not"},
    {"after_any", "ID,...", "Start once these jobs have ended"},
    {"hold", "", "Start nothing until 'berth release'"},
    {"time_limit", "TIME", "Stop a task after this long, such as 90s or 1h30m"},
    {"grace", "TIME", "Time between SIGTERM and the kill when a task is stopped (default 10s)"},
    {"retries", "N", "New attempts for a task that fails or is lost (default 0)"},
    {"name", "NAME", "A name for listings (default: the program's)"},
    {"working_dir", "DIR", "Where the job runs (default: the current folder)"},
    {"output", "FILE",
     "Write the output here instead; %j is the job's id, %a the task's index, %s its stage"},
    {"error", "FILE", "The same for standard error alone"},
}};

Expected<> read_ids(std::string_view text, google::protobuf::RepeatedField<std::uint64_t>& ids) {
  ids.Clear();
  for (std::size_t end = 0; end != text.npos; text.remove_prefix(end + 1)) {
    end = text.find_first_of(",:");
    const auto id = count_up_to(UINT64_MAX)(text.substr(0, end));
    if (!id) return fail("{}; write job ids, with commas between them", id.error().message);
    ids.Add(*id);
  }
  return {};
}

/// Gives a stage or its executors the job's choice of nodes, where they have made none.
template <class Placed>
void inherit_placement(const pb::GroupSpec& whole, Placed& part) {
  if (part.together().empty()) part.set_together(whole.together());
  if (part.apart().empty()) part.set_apart(whole.apart());
  const std::string& constraint = whole.resources().constraint();
  if (constraint.empty()) return;
  const std::string& own = part.resources().constraint();
  part.mutable_resources()->set_constraint(
      own.empty() ? constraint : fmt::format("({}) and ({})", constraint, own));
}

/// So that a percent sign in a folder's name stands for itself.
std::filesystem::path as_pattern(const std::string& folder) {
  std::string pattern;
  for (const char c : folder) pattern.append(c == '%' ? 2 : 1, c);
  return pattern;
}

void clear_placement(pb::GroupSpec& group) {
  group.clear_together();
  group.clear_apart();
  group.mutable_resources()->clear_constraint();
}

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

Expected<> JobDraft::set(std::string_view key, std::string_view text) {
  const auto* setting = std::ranges::find(kSettings, key, &JobSetting::key);
  if (setting == kSettings.end()) return fail("there is no setting '{}'", key);
  if (setting->scope != JobSetting::Scope::job) return tasks_.set(key, text);
  if (key == "time_limit" || key == "grace") {
    return parse_duration(text).map([&](Duration time) {
      key == "grace" ? spec_.set_grace_ms(time.count()) : spec_.set_time_limit_ms(time.count());
    });
  }
  if (key == "retries") {
    return parse_count(text, core::kMaxRetries).map([&](std::uint64_t count) {
      spec_.set_retries(static_cast<std::uint32_t>(count));
    });
  }
  if (key == "image") {
    if (trim(text).empty()) return fail("it is empty");
    shared_.image = trim(text);
  } else if (key == "name") {
    spec_.set_name(std::string(text));
  } else if (key == "output" || key == "error") {
    if (text.empty()) return fail("it is empty");
    *(key == "output" ? spec_.mutable_output_file() : spec_.mutable_error_file()) = text;
  } else if (key == "working_dir") {
    spec_.set_working_dir(std::string(text));
  } else {
    return set_queueing(key, text);
  }
  return {};
}

Expected<> JobDraft::set_queueing(std::string_view key, std::string_view text) {
  if (key == "queue")
    return parse_name(text).map([&](std::string name) { spec_.set_queue(std::move(name)); });
  if (key == "priority")
    return parse_priority(text).map([&](std::int32_t priority) { spec_.set_priority(priority); });
  if (key == "after_ok") return read_ids(text, *spec_.mutable_after_ok());
  if (key == "after_any") return read_ids(text, *spec_.mutable_after_any());
  return parse_bool(text).map(
      [&](bool on) { key == "gang" ? spec_.set_gang(on) : spec_.set_hold(on); });
}

std::string JobDraft::add_given_file(pb::StagedFile file) {
  std::string source = file.path();
  if (given_.contains(source)) source = fmt::format("{}//{}", file.path(), given_.size());
  return given_.emplace(std::move(source), std::move(file)).first->first;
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
  const auto add = [&](const GroupDraft& group) {
    for (const auto& [resource, text] : group.notices()) texts.push_back(text);
  };
  add(tasks_);
  for (const StageDraft& stage : stages_) add(stage.tasks);
  return texts;
}

std::vector<Unsupported> JobDraft::unsupported() const {
  std::vector<Unsupported> all = shared_.unsupported;
  const auto add = [&](const GroupDraft& role) {
    std::ranges::copy(role.surroundings().unsupported, std::back_inserter(all));
  };
  add(tasks_);
  const auto needs_input = [](const std::string& word) {
    return word.find("%input_path%") != std::string::npos;
  };
  if (training_ && training_->settings.input_path().empty() &&
      std::ranges::any_of(tasks_.finish().command(), needs_input)) {
    all.emplace_back().text =
        "the command has %input_path%, which stays as it is, since the job has no input_path";
  }
  if (training_ && training_->server) add(*training_->server);
  return all;
}

Expected<> JobDraft::add_groups(pb::JobSpec& spec) const {
  const pb::GroupSpec whole = tasks_.finish(shared_);
  if (training_ && (executors_ || !stages_.empty()))
    return fail("a training job has roles, and neither stages nor executors");
  if (training_) return training_->add_to(spec, whole, shared_);
  pb::GroupSpec rest = whole;
  clear_placement(rest);
  const auto add_executors = [&](const GroupDraft& draft) {
    const pb::GroupSpec described = draft.finish();
    auto& executors = *spec.add_executors();
    executors.set_count(described.count());
    executors.set_together(described.together());
    executors.set_apart(described.apart());
    *executors.mutable_resources() = described.resources();
    inherit_placement(whole, executors);
    return static_cast<std::uint32_t>(spec.executors_size());
  };
  const std::uint32_t shared = executors_ ? add_executors(*executors_) : 0;
  if (stages_.empty()) {
    *spec.add_groups() = executors_ ? rest : whole;
    spec.mutable_groups(0)->set_executors(shared);
    return {};
  }
  if (rest.resources().ByteSizeLong() + rest.count() + rest.max_running() != 0) {
    return fail(
        "a job with stages has no resources or array of its own; give them to each stage, or to "
        "the executors");
  }
  std::size_t bytes = 0;
  for (const StageDraft& stage : stages_) {
    pb::GroupSpec& group = *spec.add_groups() = stage.tasks.finish(shared_);
    if (group.command().empty()) *group.mutable_command() = whole.command();
    group.set_executors(stage.executors ? add_executors(*stage.executors) : shared);
    if (group.executors() == 0) inherit_placement(whole, group);
    // Each stage has a copy of what they share, so a small file can describe a huge job.
    bytes += group.ByteSizeLong();
    if (bytes > core::kMaxSpecBytes) {
      return fail("the stages, each with what they share, are above the limit of {}",
                  format_size(core::kMaxSpecBytes));
    }
  }
  return {};
}

Expected<pb::JobSpec> JobDraft::finish() const {
  pb::JobSpec spec = spec_;
  if (const auto added = add_groups(spec); !added) return tl::unexpected(added.error());
  for (std::string* file : {spec.mutable_output_file(), spec.mutable_error_file()}) {
    if (!file->empty() && !file->starts_with('/')) *file = as_pattern(spec.working_dir()) / *file;
  }
  auto variables = shared_.variables;
  const bool needs_inherited = !std::ranges::all_of(spec.groups(), core::names_image);
  for (const auto& [name, value] : needs_inherited ? inherited_ : decltype(inherited_)()) {
    // An inherited PWD would mislead a job that runs elsewhere.
    if (variables.emplace(name, name == "PWD" ? spec.working_dir() : value).second)
      spec.add_inherited(name);
  }
  for (const auto& [name, value] : variables)
    spec.add_environment(fmt::format("{}={}", name, value));
  for (auto& group : *spec.mutable_groups()) {
    if (!group.command().empty() && group.command(0) == kShellToChoose)
      group.set_command(0, core::shell_for(spec, group));
  }
  return core::normalize(std::move(spec));
}

}  // namespace berth::config
