// `berth fetch`

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/model/ids.hpp"
#include "core/spec/job_spec.hpp"
#include "tools/berth/jobs/file_writer.hpp"
#include "tools/berth/jobs/job_names.hpp"
#include "tools/berth/jobs/task_choice.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

struct FetchOptions {
  std::string folder;  ///< Empty: job-ID.
  std::string task;
  std::string stage;
  std::optional<std::uint32_t> attempt;  ///< Unset: each task's newest that has left files.
  bool list = false;
  bool force = false;
};

constexpr std::uint32_t kTasksPerPage = 1000;

/// Fetches what the chosen tasks have left. A failure costs only the file or the task that it is
/// about.
class Fetcher {
 public:
  Fetcher(client::Protocol& scheduler, const pb::JobView& job, const FetchOptions& options)
      : scheduler_(scheduler),
        job_(job),
        options_(options),
        folder_(options.folder.empty() ? fmt::format("job-{}", id()) : options.folder),
        writer_(folder_, options.force) {}

  int run(const std::vector<TaskChoice>& chosen) {
    one_task_ = chosen.size() == 1 && chosen.front().indices.count == 1 &&
                (!options_.task.empty() || core::task_count(job_.spec()) == 1);
    for (const auto& choice : chosen) fetch_group(choice);
    if (!failed_ && options_.attempt && std::cmp_greater(*options_.attempt, most_attempts_)) {
      return complain(fmt::format("there is no attempt {}: {} of job {} has had {}{}",
                                  *options_.attempt,
                                  one_task_ ? "that task" : "each of those tasks", id(),
                                  one_task_ ? "" : "at most ", most_attempts_));
    }
    if (files_ == 0 && !failed_) {
      const bool ended = core::is_finished(job_.status().state());
      return complain(fmt::format("job {} has left no files{}", id(),
                                  ended ? "" : " so far; a task's files come when it has ended"));
    }
    if (files_ > 0 && !options_.list)
      tell(fmt::format("fetched {} file{} into {}", files_, files_ == 1 ? "" : "s", folder_));
    if (earlier_ > 0 && !options_.attempt)
      tell("earlier attempts have left files too; --attempt N fetches those");
    return failed_ ? 1 : 0;
  }

 private:
  [[nodiscard]] std::uint64_t id() const { return job_.status().id(); }

  void note_failure(const std::string& message) {
    tell(message);
    failed_ = true;
  }

  void fetch_group(const TaskChoice& choice) {
    const auto& groups = job_.spec().groups();
    std::uint64_t first =
        choice.indices.first - groups[static_cast<int>(choice.group)].first_index();
    for (int before = 0; std::cmp_less(before, choice.group); ++before)
      first += groups[before].count();
    for (std::uint32_t done = 0; done < choice.indices.count;) {
      const auto page = scheduler_.show_page(id(), first + done,
                                             std::min(kTasksPerPage, choice.indices.count - done));
      if (!page) note_failure(page.error().message);
      if (!page || page->tasks().empty()) return;
      for (const auto& task : page->tasks()) fetch_task(task);
      done += static_cast<std::uint32_t>(page->tasks_size());
    }
  }

  void fetch_task(const pb::Task& task) {
    const std::uint32_t attempt = options_.attempt.value_or(client::attempt_with_files(task));
    most_attempts_ = std::max(most_attempts_, task.attempts_size());
    if (attempt == 0 || std::cmp_greater(attempt, task.attempts_size())) return;
    const auto has_files = [](const pb::Attempt& one) { return one.result().files_kept() > 0; };
    earlier_ +=
        std::count_if(task.attempts().begin(), task.attempts().begin() + attempt - 1, has_files);
    const std::string& group = job_.spec().groups(static_cast<int>(task.group())).name();
    const std::string name = fmt::format("{}-{}", group == "main" ? "task" : group, task.index());
    if (!options_.attempt && std::cmp_less(attempt, task.attempts_size()))
      tell(fmt::format("{}: its last attempt left no files, so these are attempt {}'s", name,
                       attempt));

    pb::ReadFiles request;
    *request.mutable_container() =
        core::to_ref({core::JobId{id()}, {task.group(), task.index()}, attempt});
    request.set_list_only(options_.list);
    for (bool more = true; more;) {
      auto page = scheduler_.read_files(request);
      if (!page) {
        note_failure(fmt::format("{}: {}", name, page.error().message));
        return;
      }
      for (auto& piece : *page->mutable_pieces()) {
        if (piece.path().empty()) {
          note_failure(fmt::format("{}: not fetched: {}", name, printable(piece.bytes())));
          if (piece.offset() > 0 && writer_.is_writing()) --files_;
          continue;
        }
        if (!one_task_) piece.mutable_path()->insert(0, name + '/');
        take(piece);
      }
      more = page->more();
      request.set_position(page->next_position());
      request.set_offset(page->next_offset());
    }
  }

  void take(const pb::FilePiece& piece) {
    if (piece.offset() == 0) ++files_;
    if (options_.list) {
      print(fmt::format("{:>12}  {}\n", piece.size(), printable(piece.path())));
    } else if (const auto taken = writer_.take(piece); !taken) {
      note_failure(taken.error().message);
      --files_;
    }
  }

  client::Protocol& scheduler_;
  const pb::JobView& job_;
  const FetchOptions& options_;
  std::string folder_;
  FileWriter writer_;
  bool one_task_ = true;
  std::uint64_t files_ = 0;
  std::int64_t earlier_ = 0;
  int most_attempts_ = 0;
  bool failed_ = false;
};

int fetch_files(std::uint64_t job, const FetchOptions& options) {
  Client client;
  const auto view = client.protocol().show(job, 0);
  if (!view) return complain(view.error().message);
  if (!view->environment_shown())
    return complain(fmt::format("job {} belongs to another user; ask its owner or an admin", job));
  const auto chosen = choose_tasks(*view, options.task, options.stage, true);
  if (!chosen) return complain(chosen.error().message);
  return Fetcher(client.protocol(), *view, options).run(*chosen);
}

int fetch(Flags& flags) {
  FetchOptions options;
  std::string job;
  flags.option("JOB", job, "", "The job's id, or its name").required().names_job();
  flags.option("DIR", options.folder, "", "Where to put them (default: a folder job-ID here)");
  flags
      .option("--task", options.task, "TASK",
              "Only this task: an index, or a name such as worker-1")
      .not_empty();
  flags.option("--stage", options.stage, "NAME", "Only this stage or role").not_empty();
  flags.number("--attempt", options.attempt, 1, UINT32_MAX,
               "This attempt's, in place of the newest that left files");
  flags.flag("--list", options.list, "Only list them");
  flags.flag("--force", options.force, "Replace files here that have other contents");
  return flags.then([&] {
    const auto id = find_job(job, NameLookup::any_user);
    return id ? fetch_files(*id, options) : 1;
  });
}

}  // namespace

extern const Command kFetchCommand{
    "fetch", "Bring back the files that a job has left in its staged folder or its image",
    "  berth fetch 12\n  berth fetch 12 results\n  berth fetch --list --task 7 13", fetch};

}  // namespace berth::tools
