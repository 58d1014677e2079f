#include "actors/store_actor.hpp"

#include <spdlog/spdlog.h>

#include "native/sys/disk.hpp"
#include "native/sys/files.hpp"

namespace berth::actors {
namespace {

constexpr std::chrono::seconds kDiskCheckInterval(1);
constexpr std::uint64_t kRoomForNewWork = 32 * kMiB;
/// Opening a store flushes its log and reserves a new one, each about the size of a write buffer.
constexpr std::uint64_t kRoomForStore = 16 * kMiB;

class StoreActorImpl final : public StoreActor::base {
 public:
  StoreActorImpl(caf::actor_config& config, StoreOnDisk opened, StoreOwner owner,
                 StoreLog::AfterCommit after_commit)
      : StoreActor::base(config),
        opened_(std::move(opened)),
        owner_(std::move(owner)),
        after_commit_(std::move(after_commit)) {}

  behavior_type make_behavior() override {
    delayed_send(this, kDiskCheckInterval, Tick{});
    return {
        [this](Commit& commit) { write(commit.batch, std::move(commit.on_durable)); },
        [this](Tick) {
          if (opened_.disk != core::Disk::unwritable) {
            send(owner_,
                 DiskState{is_nearly_full(opened_.state_dir) ? core::Disk::low : core::Disk::ok});
          } else if (native::can_allocate(opened_.state_dir, kRoomForStore)) {
            restart("the disk has room again");
          }
          delayed_send(this, kDiskCheckInterval, Tick{});
        },
    };
  }

 private:
  void write(const state::Batch& batch, DriverCallback on_durable) {
    if (const auto written = opened_.store->commit(batch); !written) {
      const std::string why = "cannot write to the store: " + written.error().message;
      if (written.error().code == Failure::Code::disk_full ||
          !native::can_allocate(opened_.state_dir, kRoomForStore))
        restart(why);
      if (written.error().code != Failure::Code::damaged) die(why);
      die(fmt::format("{}; it is damaged, and 'recover-inspect {}' says what to do", why,
                      opened_.state_dir));
    }
    send(owner_, std::move(on_durable));
    if (after_commit_) log_housekeeping_failure(after_commit_(batch));
  }

  /// Damage would fail the same way after every commit, so a repeat is not logged.
  void log_housekeeping_failure(const Expected<>& result) {
    if (result || result.error().message == last_failure_) return;
    last_failure_ = result.error().message;
    spdlog::error("cannot tidy the store: {}", last_failure_);
  }

  StoreOnDisk opened_;
  StoreOwner owner_;
  StoreLog::AfterCommit after_commit_;
  std::string last_failure_;
};

}  // namespace

bool is_nearly_full(const std::string& state_dir) {
  return !native::has_room(state_dir, kRoomForNewWork);
}

StoreOnDisk::StoreOnDisk(std::string folder) : state_dir(std::move(folder)) {
  if (is_nearly_full(state_dir)) disk = core::Disk::low;
  if (native::exists(state_dir + "/store") && !native::can_allocate(state_dir, kRoomForStore))
    disk = core::Disk::unwritable;
}

void StoreLog::start(caf::actor_system& system, StoreOnDisk store, StoreOwner owner,
                     AfterCommit after_commit, SyncObserver observer) {
  writer_ = vital(system.spawn<StoreActorImpl, caf::detached>(std::move(store), std::move(owner),
                                                              std::move(after_commit)));
  observer_ = std::move(observer);
}

void StoreLog::append(state::Batch batch, std::function<void()> on_durable) {
  using Clock = std::chrono::steady_clock;
  auto report = [this, began = Clock::now(), size = batch.size(), then = std::move(on_durable)] {
    if (observer_) observer_(Clock::now() - began, size);
    then();
  };
  caf::anon_send(writer_, Commit{std::move(batch), {std::move(report)}});
}

}  // namespace berth::actors
