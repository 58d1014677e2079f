#include "tools/recover-inspect/repair.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <iostream>

#include "native/container/container_folder.hpp"
#include "native/sys/daemon_lock.hpp"
#include "state/cluster_mark.hpp"
#include "state/store.hpp"
#include "tools/common/names.hpp"
#include "tools/common/terminal.hpp"
#include "tools/recover-inspect/repair_plans.hpp"

namespace berth::tools {
namespace {

namespace fs = std::filesystem;

constexpr int kExitNotDone = 1;
constexpr int kExitRefused = 2;

/// The lock keeps a daemon from starting meanwhile. A folder that a restore has yet to create has
/// none.
Expected<Fd> take_folder(const RepairOptions& options) {
  const std::string& folder = options.folder;
  const bool may_be_new = !options.restore.empty() || !options.cluster_id.empty();
  struct stat info {};
  if (::stat(folder.c_str(), &info) != 0) {
    if (errno == ENOENT && may_be_new) return Fd();
    return native::cannot("read", folder);
  }
  if (info.st_uid != ::geteuid()) {
    return fail("{} belongs to {}; repair it as that user, so that its daemon can open the result",
                folder, user_name(info.st_uid));
  }
  const auto has = [&](const char* name) { return native::exists(native::join(folder, name)); };
  if (!has("store") && !has("lock") && !has("containers") && !has(state::kClusterMark) &&
      !(may_be_new && native::list_folder(folder).empty())) {
    return fail("{} is not a state folder. In a cluster's folder, name 'scheduler' or 'node-1'",
                folder);
  }
  if (native::exists(fs::path(folder) / "store" / state::kBackupMarker)) {
    return fail("{} is a backup; name the scheduler's folder first, and the backup after --restore",
                folder);
  }
  if (const auto pid = native::state_folder_owner(folder); pid && !native::is_being_killed(*pid)) {
    return fail("the daemon of {0} is running; stop it first (kill {1}), which ends no job", folder,
                *pid);
  }
  return native::lock_state_folder(folder);
}

void print_section(std::string_view heading, const std::vector<std::string>& lines) {
  if (lines.empty()) return;
  print(fmt::format("{}:\n", heading));
  for (const auto& line : lines) print(fmt::format("  - {}\n", printable(line)));
}

bool is_agreed(const RepairOptions& options) {
  if (options.yes) return true;
  if (::isatty(STDIN_FILENO) == 0) return false;
  print("Go ahead? [y/N] ");
  std::fflush(stdout);
  std::string answer;
  std::getline(std::cin, answer);
  answer = to_lower(trim(answer));
  return answer == "y" || answer == "yes";
}

std::string unused_backup_name(const std::string& folder) {
  for (int number = 1;; ++number) {
    std::string name = fmt::format("{}/before-repair-{}", folder, number);
    if (!native::exists(name)) return name;
  }
}

/// Copies all that tells who owns what, laid out as a state folder. Jobs' output is left out, since
/// no repair touches it.
Expected<> back_up(const fs::path& folder, const fs::path& copy) {
  std::vector<fs::path> files{"identity", state::kClusterMark};
  for (const auto& name : native::list_folder(folder / "store"))
    files.push_back(fs::path("store") / name);
  for (const auto& name : native::ContainerFolders(folder).unfinished()) {
    for (const char* file : {native::kManifestFile, native::kExitFile})
      files.push_back(fs::path("containers") / name / file);
  }
  std::error_code error;
  if (::mkdir(copy.c_str(), 0700) != 0) return native::cannot("create", copy.string());
  for (const auto& file : files) {
    if (!native::exists(folder / file)) continue;
    fs::create_directories((copy / file).parent_path(), error);
    if (!error) fs::copy(folder / file, copy / file, fs::copy_options::recursive, error);
    if (error) return native::cannot("back up", (folder / file).string(), error.value());
  }
  return native::open_file(copy, O_RDONLY | O_DIRECTORY)
      .and_then([&](const Fd& opened) -> Expected<> {
        if (::syncfs(opened.get()) != 0) return native::cannot("sync", copy.string());
        return {};
      });
}

}  // namespace

int repair(const RepairOptions& options) {
  auto lock = take_folder(options);
  if (!lock) return complain(lock.error().message, kExitRefused);
  auto plan = plan_repair(options);
  if (!plan) return complain(plan.error().message, kExitRefused);
  if (plan->steps.empty()) {
    print("There is nothing to repair.\n");
    return 0;
  }

  const bool is_new = !*lock;
  const std::string copy = unused_backup_name(options.folder);
  plan->steps.insert(plan->steps.begin(),
                     is_new ? fmt::format("create {}, which does not exist", options.folder)
                            : "copy the folder, without jobs' output, to " + copy);
  print_section("Plan", plan->steps);
  print_section("Lost", plan->losses);
  if (!is_agreed(options)) {
    std::fflush(stdout);
    return complain("nothing was changed; --yes carries the plan out", kExitNotDone);
  }

  if (is_new) lock = native::lock_state_folder(options.folder);
  if (!lock) return complain(lock.error().message, kExitRefused);
  if (const auto saved = is_new ? Expected<>() : back_up(options.folder, copy); !saved) {
    std::error_code ignored;
    fs::remove_all(copy, ignored);
    return complain(saved.error().message + "; nothing was changed", kExitRefused);
  }
  if (const auto done = plan->carry_out(); !done)
    return complain(done.error().message, kExitRefused);
  print(plan->afterwards.empty() ? "Done.\n" : fmt::format("Done. {}\n", plan->afterwards));
  return 0;
}

}  // namespace berth::tools
