#include "devices/device_work.hpp"

#include <sys/file.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "base/amounts.hpp"
#include "core/model/ids.hpp"
#include "devices/memory_use.hpp"
#include "devices/vendor_tool.hpp"
#include "native/container/container_folder.hpp"

namespace berth::devices {
namespace {

using Clock = std::chrono::steady_clock;
template <class T>
using Worked = tl::expected<T, WorkFailure>;

constexpr std::chrono::milliseconds kLockPollInterval(50);
/// For a command whose plugin has died, timeout(1) keeps the limit.
constexpr std::chrono::seconds kOrphanSlack(2);
constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;

/// For what a bitstream can cause, be it only by keeping the tool busy.
tl::unexpected<WorkFailure> failure(std::string reason) {
  return tl::unexpected(WorkFailure{std::move(reason)});
}

/// For what happens before any program has seen the bitstream.
tl::unexpected<WorkFailure> own_failure(std::string reason, const pb::DeviceWork& work) {
  return tl::unexpected(WorkFailure{std::move(reason), work.action() == pb::DeviceWork::PROGRAM});
}

/// A script can give these exit codes as well, over a bitstream that it did not expect, so the
/// words have to be those of the wrappers or of the dynamic loader.
bool never_ran(const native::CommandOutput& ran) {
  return (ran.exit_code == kExitCannotRun || ran.exit_code == kExitNotFound) &&
         (ran.err.starts_with("env: ") || ran.err.starts_with("timeout: ") ||
          ran.err.find("error while loading shared libraries") != std::string::npos);
}

/// Lets only one of this process's threads work on a device. A lock file keeps other processes out.
class DeviceLock {
 public:
  explicit DeviceLock(std::string device) : device_(std::move(device)) {
    std::unique_lock guard(mutex);
    freed.wait(guard, [&] { return taken.insert(device_).second; });
  }
  DeviceLock(const DeviceLock&) = delete;
  DeviceLock& operator=(const DeviceLock&) = delete;
  ~DeviceLock() {
    const std::scoped_lock guard(mutex);
    taken.erase(device_);
    freed.notify_all();
  }

  /// Whether another process holds the device's lock.
  static bool is_held_by_another_process(const std::string& device, const std::string& lock_file) {
    const std::scoped_lock guard(mutex);
    if (taken.contains(device)) return false;
    const auto lock = native::open_file(lock_file, O_RDONLY);
    return lock && ::flock(lock->get(), LOCK_SH | LOCK_NB) != 0;
  }

 private:
  static inline std::mutex mutex;
  static inline std::condition_variable freed;
  static inline std::set<std::string> taken;
  std::string device_;
};

std::string lock_file(const pb::Discover& settings, const std::string& device) {
  return fmt::format("{}/{}.lock", settings.work_dir(), device);
}

Worked<Fd> wait_for_lock(const std::string& file, const pb::DeviceWork& work) {
  auto lock = native::open_file(file, O_RDONLY | O_CREAT, 0600);
  if (!lock) return own_failure(lock.error().message, work);
  const auto deadline = Clock::now() + Duration(work.time_limit_ms()) + (2 * kOrphanSlack);
  while (::flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
    if (Clock::now() > deadline)
      return failure("an earlier command is still at work on the device");
    std::this_thread::sleep_for(kLockPollInterval);
  }
  return std::move(*lock);
}

std::vector<std::string> variables_for(const pb::DeviceWork& work) {
  const pb::KnownDevice& device = work.device();
  std::vector<std::string> paths;
  for (const auto& file : device.files()) paths.push_back(file.path());
  const auto& user = work.assignment().user();
  return {"BERTH_DEVICE_ID=" + device.id(),
          "BERTH_DEVICE_KIND=" + device.kind(),
          "BERTH_DEVICE_ADDRESS=" + (device.address().empty() ? device.id() : device.address()),
          fmt::format("BERTH_DEVICE_PATHS={}", fmt::join(paths, ",")),
          fmt::format("BERTH_JOB_ID={}", work.assignment().container().job()),
          "BERTH_CONTAINER=" + to_string(core::id_of(work.assignment())),
          "BERTH_USER=" + (user.name().empty() ? std::to_string(user.uid()) : user.name())};
}

/// Gives the output of a command that has exited with 0.
Worked<native::CommandOutput> run_locked(const Command& command, const pb::DeviceWork& work) {
  const Duration limit(work.time_limit_ms());
  const std::string file = lock_file(work.settings(), work.device().id());
  const DeviceLock in_this_process(work.device().id());
  const auto lock = wait_for_lock(file, work);
  if (!lock) return tl::unexpected(lock.error());

  Command wrapped{"env"};
  std::ranges::move(variables_for(work), std::back_inserter(wrapped));
  wrapped.insert(
      wrapped.end(),
      {"timeout", "--signal=KILL",
       std::to_string(std::chrono::ceil<std::chrono::seconds>(limit + kOrphanSlack).count())});
  wrapped.insert(wrapped.end(), command.begin(), command.end());
  const auto began = Clock::now();
  auto ran = native::run_command(std::move(wrapped), limit, lock->get());
  // Whatever the command has left running keeps the old file's lock, and holds up nothing.
  ::unlink(file.c_str());

  const std::string program = name_of(command);
  if (!ran && Clock::now() - began >= limit)
    return failure(fmt::format("{} did not finish in {}", program, format_duration(limit)));
  if (!ran) return own_failure(ran.error().message, work);
  if (never_ran(*ran)) return own_failure(describe_exit(program, *ran), work);
  if (ran->exit_code != 0) return failure(describe_exit(program, *ran));
  return std::move(*ran);
}

Expected<Command> configured(const std::string& program, const pb::DeviceWork& work) {
  if (program.empty())
    return fail("the {} plugin has no command for that", work.settings().plugin());
  Command command{program, work.device().id()};
  if (work.action() == pb::DeviceWork::PROGRAM) command.push_back(work.bitstream_file());
  return command;
}

}  // namespace

Expected<Command> Plugin::prepare(const pb::DeviceWork& work) const {
  const auto& settings = work.settings();
  return configured(work.action() == pb::DeviceWork::PROGRAM ? settings.commands().program()
                                                             : settings.commands().prepare(),
                    work);
}

Expected<Command> Plugin::clean_up(const pb::DeviceWork& work) const {
  return configured(work.settings().commands().clean_up(), work);
}

tl::expected<void, WorkFailure> run_work(const Plugin& plugin, const pb::DeviceWork& work) {
  const bool programs = work.action() == pb::DeviceWork::PROGRAM;
  const auto lock = programs ? plugin.lock_for_programming() : std::unique_lock<std::mutex>();
  const auto command =
      work.action() == pb::DeviceWork::CLEAN_UP ? plugin.clean_up(work) : plugin.prepare(work);
  if (!command) return own_failure(command.error().message, work);
  const auto ran = run_locked(*command, work);
  if (!ran) return tl::unexpected(ran.error());
  const auto confirmed = programs ? plugin.confirm_bitstream(work, *command, *ran) : Expected<>();
  if (!confirmed) return failure(confirmed.error().message);
  return {};
}

pb::DeviceWork answer_work(const Plugin& plugin, pb::DeviceWork work) {
  if (work.action() == pb::DeviceWork::LIMIT_MEMORY) {
    if (const auto set = plugin.limit_memory(work); !set) work.set_error(set.error().message);
  } else if (work.action() == pb::DeviceWork::MEASURE_MEMORY) {
    const auto processes = plugin.memory_by_process(work);
    if (processes) charge_containers(*processes, work);
    if (!processes) work.set_error(processes.error().message);
  } else if (const auto done = run_work(plugin, work); !done) {
    work.set_error(done.error().reason);
    work.set_device_at_fault(done.error().device_at_fault);
  }
  work.clear_settings();
  return work;
}

void withhold_busy_devices(const pb::Discover& request, pb::Discovery& found) {
  if (request.work_dir().empty()) return;
  for (auto& device : *found.mutable_devices()) {
    if (!DeviceLock::is_held_by_another_process(device.id(), lock_file(request, device.id())))
      continue;
    device.set_withheld("a command from before a restart is still at work on it");
    found.set_ask_again_soon(true);
  }
}

std::set<std::string> assigned_devices(const pb::Discover& request) {
  std::set<std::string> ids;
  if (request.work_dir().empty()) return ids;
  // The work folder lies in the node's state folder.
  const native::ContainerFolders folders(native::join(request.work_dir(), ".."));
  for (const auto& container : folders.unfinished()) {
    // Reading the whole folder would test its lock, just when the node may want to take it.
    const auto text =
        native::read_file(native::join(folders.path_of(container), native::kManifestFile));
    const auto manifest = native::parse_manifest(text.value_or(""));
    if (!manifest) continue;
    for (const auto& device : manifest->devices) ids.insert(device.id);
  }
  return ids;
}

}  // namespace berth::devices
