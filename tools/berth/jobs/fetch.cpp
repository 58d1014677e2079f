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
  bool remove = false;   ///< Remove from their nodes the attempts that were fetched whole.
  bool discard = false;  ///< Remove without fetching: every attempt's, unless `attempt` is set.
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
    if (failures_ == 0 && options_.attempt && std::cmp_greater(*options_.attempt, most_attempts_)) {
      return complain(fmt::format("there is no attempt {}: {} of job {} has had {}{}",
                                  *options_.attempt,
                                  one_task_ ? "that task" : "each of those tasks", id(),
                                  one_task_ ? "" : "at most ", most_attempts_));
    }
    if (files_ == 0 && to_remove_.empty() && failures_ == 0) {
      const bool ended = core::is_finished(job_.status().state());
      return complain(fmt::format("job {} has left no files{}", id(),
                                  ended ? "" : " so far; a task's files come when it has ended"));
    }
    if (files_ > 0 && !options_.list)
      tell(fmt::format("fetched {} file{} into {}", files_, files_ == 1 ? "" : "s", folder_));
    remove_from_nodes();
    if (earlier_ > 0 && !options_.attempt)
      tell("earlier attempts have left files too; --attempt N fetches those");
    return failures_ == 0 ? 0 : 1;
  }

 private:
  [[nodiscard]] std::uint64_t id() const { return job_.status().id(); }

  void note_failure(const std::string& message) {
    tell(message);
    ++failures_;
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
      for (const auto& task : page->tasks()) {
        most_attempts_ = std::max(most_attempts_, task.attempts_size());
        options_.discard ? choose_to_discard(task) : fetch_task(task);
      }
      done += static_cast<std::uint32_t>(page->tasks_size());
    }
  }

  [[nodiscard]] pb::ContainerRef ref_of(const pb::Task& task, std::uint32_t attempt) const {
    return core::to_ref({core::JobId{id()}, {task.group(), task.index()}, attempt});
  }

  [[nodiscard]] std::string name_of(std::uint32_t group, std::uint32_t index) const {
    const std::string& name = job_.spec().groups(static_cast<int>(group)).name();
    return fmt::format("{}-{}", name == "main" ? "task" : name, index);
  }

  void choose_to_discard(const pb::Task& task) {
    for (std::uint32_t attempt = 1; const pb::Attempt& one : task.attempts()) {
      // An attempt that is named needs no count of files, since one that was given up has none.
      if (options_.attempt ? *options_.attempt == attempt && one.has_result()
                           : one.result().files_kept() > 0)
        to_remove_.push_back(ref_of(task, attempt));
      ++attempt;
    }
  }

  void remove_from_nodes() {
    if (to_remove_.empty()) return;
    // The copies here are about to be the only ones.
    if (const auto synced = options_.discard ? Expected<>() : writer_.sync(); !synced) {
      note_failure(synced.error().message + "; nothing is removed");
      return;
    }
    std::size_t removed = 0;
    pb::ReadFiles request;
    request.set_remove(true);
    for (const auto& attempt : to_remove_) {
      *request.mutable_container() = attempt;
      if (const auto answer = scheduler_.read_files(request); answer) {
        ++removed;
      } else {
        note_failure(fmt::format("{}: not removed: {}", name_of(attempt.group(), attempt.index()),
                                 answer.error().message));
      }
    }
    if (removed == 1) tell("removed the files of 1 attempt from its node");
    if (removed > 1)
      tell(fmt::format("removed the files of {} attempts from their nodes", removed));
  }

  void fetch_task(const pb::Task& task) {
    const std::uint32_t attempt = options_.attempt.value_or(client::attempt_with_files(task));
    if (attempt == 0 || std::cmp_greater(attempt, task.attempts_size())) return;
    const auto has_files = [](const pb::Attempt& one) { return one.result().files_kept() > 0; };
    earlier_ +=
        std::count_if(task.attempts().begin(), task.attempts().begin() + attempt - 1, has_files);
    const std::string name = name_of(task.group(), task.index());
    if (!options_.attempt && std::cmp_less(attempt, task.attempts_size()))
      tell(fmt::format("{}: its last attempt left no files, so these are attempt {}'s", name,
                       attempt));

    const std::uint64_t failures_before = failures_;
    fetch_attempt(ref_of(task, attempt), name);
    if (!options_.remove) return;
    // An attempt that was given up may still be writing.
    if (failures_ == failures_before && has_files(task.attempts(static_cast<int>(attempt) - 1)))
      to_remove_.push_back(ref_of(task, attempt));
    else
      tell(name + ": nothing is removed, since not all of its files are known to be here");
  }

  void fetch_attempt(const pb::ContainerRef& attempt, const std::string& name) {
    pb::ReadFiles request;
    *request.mutable_container() = attempt;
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
  std::uint64_t failures_ = 0;
  std::vector<pb::ContainerRef> to_remove_;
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
  const auto folder =
      flags.option("DIR", options.folder, "", "Where to put them (default: a folder job-ID here)");
  flags
      .option("--task", options.task, "TASK",
              "Only this task: an index, or a name such as worker-1")
      .not_empty();
  flags.option("--stage", options.stage, "NAME", "Only this stage or role").not_empty();
  flags.number("--attempt", options.attempt, 1, UINT32_MAX,
               "This attempt's, in place of the newest that left files");
  const auto list = flags.flag("--list", options.list, "Only list them");
  flags.flag("--force", options.force, "Replace files here that have other contents");
  const auto remove =
      flags.flag("--remove", options.remove, "Then remove from the node what has arrived whole")
          .excludes(list);
  flags.flag("--discard", options.discard, "Remove them from the node for good, without fetching")
      .excludes(list)
      .excludes(remove)
      .excludes(folder);
  return flags.then([&] {
    const bool removes = options.remove || options.discard;
    const auto id = find_job(job, removes ? NameLookup::own : NameLookup::any_user);
    return id ? fetch_files(*id, options) : 1;
  });
}

}  // namespace

extern const Command kFetchCommand{
    "fetch", "Bring back the files that a job has left in its staged folder or its image",
    "  berth fetch 12\n  berth fetch 12 results --remove\n  berth fetch --list --task 7 13", fetch};

}  // namespace berth::tools
