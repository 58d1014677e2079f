// `berth submit`, `train` and `rerun`, which queue a job.

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "config/job/tensorboard_secret.hpp"
#include "core/spec/frameworks.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/rerun.hpp"
#include "core/spec/stages.hpp"
#include "core/views/jobs.hpp"
#include "tools/berth/jobs/job_names.hpp"
#include "tools/berth/jobs/job_result.hpp"
#include "tools/berth/jobs/progress.hpp"
#include "tools/berth/jobs/submission.hpp"
#include "tools/common/json.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

/// Writes what `views::draft_json` gives as a job file.
std::string draft_text(const Json& draft) {
  // JSON values are YAML values too.
  std::string text;
  for (const auto& [key, value] : draft.items()) {
    if (key != "stages" && key != "roles") {
      text += fmt::format("{}: {}\n", key, views::to_text(value));
      continue;
    }
    text += key + ":\n";
    for (const auto& [name, part] : value.items())
      text += fmt::format("  {} {}\n", value.is_array() ? "-" : name + ':', views::to_text(part));
  }
  return text;
}

/// Submits the job and prints its id. `options` is null for a job that is submitted again.
int queue(pb::Submit request, const JobOptions* options, bool wait) {
  Client client;
  const auto submitted = client.protocol().submit(std::move(request));
  if (!submitted) return complain(with_remedy(submitted.error()));
  for (const auto& notice : submitted->notices()) tell(notice);
  options != nullptr && options->json ? print_json({{"id", submitted->job()}})
                                      : print(fmt::format("{}\n", submitted->job()));
  const auto tell_of_input = [&] {
    if (options == nullptr || !has_unread_input(*options)) return false;
    tell(
        fmt::format("job {} does not get what is piped to this command; 'berth run' passes input "
                    "on, and </dev/null silences this",
                    submitted->job()));
    return true;
  };
  const bool told = tell_of_input();
  if (!wait) return 0;
  std::fflush(stdout);
  show_progress(client, submitted->job());
  const int code = await_exit_code(client, submitted->job());
  if (!told) tell_of_input();  // A slow writer may have begun only now.
  return code;
}

int submit_job(const JobOptions& options) {
  config::JobDraft draft;
  auto request = prepare(options, draft);
  if (!request) return complain(request.error().message, kExitUsage);
  if (options.dry_run) {
    for (const auto& notice : core::executor_notices(request->spec())) tell(notice);
    for (const auto& notice : core::training_notices(request->spec())) tell(notice);
    Json job = views::draft_json(request->spec(), draft.own_variables());
    if (draft.waits()) job["wait"] = true;
    options.json ? print_json(job) : print(draft_text(job));
    return 0;
  }
  if (const auto checked = check_no_input(options); !checked)
    return complain(checked.error().message, kExitUsage);
  return queue(std::move(*request), &options, options.wait || draft.waits());
}

void add_wait(Flags& flags, bool& wait) {
  flags.flag("--wait", wait, "Then wait for it, and exit as it does");
}

int then_submit(Flags& flags, JobOptions& job) {
  flags.flag("--dry-run", job.dry_run,
             "Check the job and print it as understood; needs no cluster");
  flags.json(job.json);
  add_wait(flags, job.wait);
  return flags.then([&] { return submit_job(job); });
}

int submit(Flags& flags) {
  JobOptions job;
  add_job_options(flags, job);
  return then_submit(flags, job);
}

int train(Flags& flags) {
  JobOptions job;
  add_train_flags(flags, job.training.emplace());
  add_job_options(flags, job, {"array", "max_running", "gang"});
  return then_submit(flags, job);
}

int rerun_job(std::uint64_t job, bool wait) {
  auto request = Client().protocol().submission_of(job);
  if (!request) return complain(request.error().message);
  if (const auto ready = core::prepare_rerun(*request->mutable_spec()); !ready)
    return complain(ready.error().message);
  config::renew_tensorboard_secret(*request->mutable_spec());
  return queue(std::move(*request), nullptr, wait);
}

int rerun(Flags& flags) {
  bool wait = false;
  add_wait(flags, wait);
  return on_job(flags, NameLookup::own, [&](std::uint64_t job) { return rerun_job(job, wait); });
}

}  // namespace

extern const Command kSubmitCommand{
    "submit", "Queue a job and print its id",
    "  id=$(berth submit --gpu 2 --retries 1 -- python train.py)\n"
    "  berth submit --gpu 1 --array 0-499 --output work-%a.log -- sh -c './work "
    "$BERTH_TASK_INDEX'\n"
    "  berth submit -f job.yaml --dry-run",
    submit};

extern const Command kTrainCommand{
    "train", "Queue a distributed training job, and print its id",
    "  berth train --framework pytorch --num_workers 4 --gpu 2 --wait -- torchrun train.py\n"
    "  berth train --num_workers 3 --num_ps 1 --worker_resources memory=8G,vcores=4,gpu=1 \\\n"
    "    --tensorboard --worker_launch_cmd 'python train.py --out %checkpoint_path%'\n"
    "  berth train -f submarine-job.yaml --dry-run",
    train};

extern const Command kRerunCommand{"rerun",
                                   "Queue a job again as it was submitted, and print the new id",
                                   "  berth rerun 12\n  berth rerun --wait mnist", rerun};

}  // namespace berth::tools
