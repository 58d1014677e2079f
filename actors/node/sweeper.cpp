#include <sys/stat.h>

#include "actors/node/messages.hpp"
#include "core/node/disk_filler.hpp"
#include "core/node/kept_outputs.hpp"
#include "native/container/task_files.hpp"
#include "native/sys/disk.hpp"

namespace berth::actors {
namespace {

constexpr Duration kLongestPause = std::chrono::hours(1);
constexpr Duration kShortestPause = std::chrono::seconds(1);
/// Output outlives its time by at most this part of it.
constexpr int kRoundsPerOutputAge = 10;
constexpr Duration kCheckInterval = std::chrono::seconds(2);
/// A task that is filling the disk is stopped in this time, and the node need not close for it.
constexpr int kChecksBeforeClosing = 3;

/// What the node has not handed over to the user in a task's folder is the node's own.
uid_t user_of(const std::string& folder) {
  for (const auto& name : native::list_folder(folder)) {
    struct stat info {};
    if (::lstat(native::join(folder, name).c_str(), &info) == 0 && info.st_uid != ::geteuid())
      return info.st_uid;
  }
  return ::geteuid();
}

class SweeperImpl final : public Sweeper::base {
 public:
  SweeperImpl(caf::actor_config& actor_config, const config::NodeConfig& config,
              native::ContainerFolders folders, std::string task_folders, std::string state_dir,
              NodeManager manager)
      : Sweeper::base(actor_config),
        folders_(std::move(folders)),
        task_folders_(std::move(task_folders)),
        state_dir_(std::move(state_dir)),
        manager_(std::move(manager)),
        keep_unused_images_(config.container_images.keep_unused),
        policy_{config.keep_outputs, config.keep_outputs_for,
                static_cast<std::uint64_t>(config.keep_outputs_bytes)},
        outputs_(policy_, {}),
        files_(policy_, {}) {}

  behavior_type make_behavior() override {
    send(this, Tick{});
    send(this, PeriodicCheck{});
    return {
        [this](EmptyTrash) { native::empty_trash(task_folders_); },
        [this](const OutputKept& kept) {
          if (auto output = describe(kept.container)) outputs_.add(std::move(*output));
          remove_excess();
        },
        [this](const FilesKept& kept) {
          if (auto files = tidy_files(kept.container)) files_.add(std::move(*files));
          remove_excess();
        },
        [this](const FilesRemoved& removed) {
          files_.forget(removed.container);
          native::empty_trash(task_folders_);
        },
        [this](PeriodicCheck) {
          report_room();
          delayed_send(this, kCheckInterval, PeriodicCheck{});
        },
        [this](Tick) {
          native::empty_trash(task_folders_);
          native::evict_unused_images(task_folders_, keep_unused_images_);
          recount_outputs();
          remove_excess();
          const auto pause = std::min(keep_unused_images_, policy_.age / kRoundsPerOutputAge);
          delayed_send(this, std::clamp(pause, kShortestPause, kLongestPause), Tick{});
        },
    };
  }

 private:
  [[nodiscard]] std::optional<core::KeptOutput> describe(const std::string& container) const {
    const auto folder = folders_.measure_finished(container);
    if (!folder) return std::nullopt;
    return core::KeptOutput{folder->retired_at, container, folder->output_bytes, folder->uid};
  }

  [[nodiscard]] std::optional<core::KeptOutput> tidy_files(const std::string& container) const {
    const std::string folder = native::kept_folder_in(task_folders_, container);
    struct stat info {};
    if (::stat(folder.c_str(), &info) != 0) return std::nullopt;
    return core::KeptOutput{(info.st_mtim.tv_sec * 1000) + (info.st_mtim.tv_nsec / 1'000'000),
                            container, native::prune_to_results(folder), user_of(folder)};
  }

  /// From the disk, where an operator may have removed some.
  void recount_outputs() {
    std::vector<core::KeptOutput> found;
    for (const auto& container : folders_.finished()) {
      if (auto output = describe(container)) found.push_back(std::move(*output));
    }
    outputs_ = core::KeptOutputs(policy_, std::exchange(found, {}));
    for (const auto& container : native::kept_containers(task_folders_)) {
      if (auto files = tidy_files(container)) found.push_back(std::move(*files));
    }
    files_ = core::KeptOutputs(policy_, std::move(found));
  }

  void remove_excess() {
    for (const auto& container : outputs_.take_excess(native::wall_clock_ms()))
      folders_.remove_finished(container);
    const auto excess = files_.take_excess(native::wall_clock_ms());
    for (const auto& container : excess) native::discard_kept(task_folders_, container);
    if (!excess.empty()) native::empty_trash(task_folders_);
  }

  void report_room() {
    const bool is_low = std::min(native::free_bytes(state_dir_),
                                 native::free_bytes(task_folders_)) < core::DiskFiller::kReserve;
    low_checks_ = is_low ? low_checks_ + 1 : 0;
    send(manager_, LowOnRoom{low_checks_ > kChecksBeforeClosing});
  }

  native::ContainerFolders folders_;
  std::string task_folders_;
  std::string state_dir_;
  NodeManager manager_;
  Duration keep_unused_images_;
  int low_checks_ = 0;
  core::OutputPolicy policy_;
  core::KeptOutputs outputs_;
  core::KeptOutputs files_;  // Counted apart, so that one large checkpoint costs no job its log.
};

}  // namespace

Sweeper spawn_sweeper(caf::actor_system& system, const config::NodeConfig& config,
                      host::Machine& machine, NodeManager manager) {
  return system.spawn<SweeperImpl, caf::detached>(config, machine.folders(),
                                                  machine.stager().task_folders().path(),
                                                  machine.state_dir(), std::move(manager));
}

}  // namespace berth::actors
