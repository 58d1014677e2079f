#include "tools/berth/doctor/burn_in/trial.hpp"

#include <csignal>
#include <thread>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "config/job/job_draft.hpp"
#include "native/sys/files.hpp"
#include "tools/berth/doctor/burn_in/probe.hpp"

namespace berth::tools::doctor {
namespace {

using Clock = std::chrono::steady_clock;

/// It ends a job that hangs, and one whose burn-in was killed.
constexpr const char* kTimeLimit = "5m";
constexpr std::chrono::minutes kPatience(1);
constexpr std::chrono::milliseconds kPause(50);

volatile std::sig_atomic_t interrupted = 0;

Failure to_failure(const client::Error& error) {
  return error.message;
}

Expected<pb::JobSpec> spec_of(const pb::NodeView& node, const Trial::Job& job) {
  auto settings = job.settings;
  settings.insert({{"name", "burn-in"},
                   {"working_dir", "/"},
                   {"time_limit", kTimeLimit},
                   {"constraint", fmt::format("node = \"{}\"", node.name())}});
  // A small host may have fewer CPUs than cards, and two trials may run at once.
  const auto count = static_cast<std::int64_t>(std::max<std::size_t>(job.tasks, 2));
  if (const auto cpu = node.status().cpu() / count; cpu < kWhole)
    settings["cpu"] = format_amount(cpu);

  config::JobDraft draft;
  draft.inherit_environment(environ);
  draft.set_command(job.command);
  if (job.pytorch) {
    draft.training().settings.set_framework("pytorch");
    // With a path, the node creates no folder.
    draft.training().settings.set_checkpoint_path("/");
    draft.training().workers = static_cast<std::uint32_t>(job.tasks);
  } else {
    settings["array"] = fmt::format("0-{}", job.tasks - 1);
  }
  Expected<> set = job.amount.empty() ? Expected<>() : draft.set_devices(job.kind, job.amount);
  for (const auto& setting : settings)
    set = set.and_then([&] { return draft.set(setting.first, setting.second); });
  return set.and_then([&] { return draft.finish(); });
}

std::string last_line_of(const std::string& text) {
  const auto lines = native::split(trim(text), '\n');
  return lines.empty() ? "" : fmt::format(" ({})", lines.back());
}

}  // namespace

void Trial::catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    std::signal(signal, [](int) { interrupted = 1; });
}

bool Trial::is_interrupted() {
  return interrupted != 0;
}

Trial::Trial(client::Protocol& cluster, const pb::NodeView& node, const Job& job)
    : cluster_(cluster),
      tasks_(job.tasks),
      id_(spec_of(node, job).and_then([&](pb::JobSpec spec) -> Expected<std::uint64_t> {
        if (is_interrupted()) return fail("it was interrupted");
        pb::Submit request;
        *request.mutable_spec() = std::move(spec);
        return cluster.submit(std::move(request))
            .map([](const pb::Submitted& submitted) { return submitted.job(); })
            .map_error(to_failure);
      })) {}

Trial::~Trial() {
  if (id_ && cluster_.cancel(*id_, pb::Cancel::KILL)) await_end(kPatience);
}

Expected<std::optional<Trial::Report>> Trial::report_of(const pb::Task& task) {
  if (task.state() == pb::PENDING) return std::nullopt;
  if (task.attempts().empty()) return fail("job {} has ended: {}", *id_, task.reason());
  const pb::Assignment& assignment = task.attempts().rbegin()->assignment();
  pb::ReadOutput request;
  *request.mutable_container() = assignment.container();
  // A task that has yet to start has no output to ask for.
  const pb::Output output = cluster_.read_output(request).value_or(pb::Output());
  const std::string device = assignment.devices().empty() ? "" : assignment.devices(0).id();
  for (const auto line : native::split(output.stdout_bytes(), '\n')) {
    if (!line.starts_with(kReportLead)) continue;
    auto said = nlohmann::json::parse(line.substr(kReportLead.size()), nullptr, false);
    if (said.is_object()) return Report{device, std::move(said)};
  }
  // The one whose failure stops its gang has more to say.
  if (task.state() == pb::RUNNING || task.end().cause() == pb::End::STOPPED_WITH_GANG)
    return std::nullopt;
  return fail("the task of job {}{} has ended: {}{}", *id_, device.empty() ? "" : " on " + device,
              task.reason(), last_line_of(output.stderr_bytes()));
}

Expected<std::vector<Trial::Report>> Trial::reports() {
  if (!id_) return tl::unexpected(id_.error());
  for (const auto deadline = Clock::now() + kPatience; !is_interrupted();
       std::this_thread::sleep_for(kPause)) {
    const auto job = cluster_.show(*id_, tasks_).map_error(to_failure);
    if (!job) return tl::unexpected(job.error());
    std::vector<Report> reports;
    for (const auto& task : job->tasks()) {
      const auto report = report_of(task);
      if (!report) return tl::unexpected(report.error());
      if (const std::optional<Report>& given = *report) reports.push_back(*given);
    }
    if (reports.size() == tasks_) return reports;
    const pb::JobStatus& status = job->status();
    if (status.ended_at() != 0) return fail("job {} has ended: {}", *id_, status.reason());
    if (status.running() + status.succeeded() < tasks_ && Clock::now() > deadline)
      return fail("job {} still waits: {}", *id_, status.reason());
  }
  return fail("it was interrupted");
}

std::optional<pb::JobStatus> Trial::await_end(std::chrono::milliseconds patience) {
  for (const auto deadline = Clock::now() + patience; id_; std::this_thread::sleep_for(kPause)) {
    const auto job = cluster_.show(*id_, 0);
    if (job && job->status().ended_at() != 0) return job->status();
    if (!job || Clock::now() >= deadline) break;
  }
  return std::nullopt;
}

}  // namespace berth::tools::doctor
