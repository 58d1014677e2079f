#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "native/sys/spawn.hpp"
#include "proto/plugin.pb.h"

namespace berth::devices {

/// A program and its arguments.
using Command = std::vector<std::string>;

/// The bytes of a device's memory that each of its processes has, where the driver tells.
using MemoryByProcess = std::map<pid_t, std::optional<std::int64_t>>;

/// A plugin gives up on measuring or limiting a device's memory after this long.
inline constexpr std::chrono::milliseconds kMemoryPatience(3000);

/// One vendor's devices. It runs in a process of its own, so it may block, and even crash.
class Plugin {
 public:
  virtual ~Plugin() = default;

  /// The devices as they are now, with their health and usage. A device with a problem is listed
  /// as unhealthy; `error` is for when nothing can be said of any. When it returns, the plugin has
  /// closed the cards of `request.let_go`, or else has set `needs_restart`.
  virtual pb::Discovery discover(const pb::Discover& request) = 0;

  /// Blocks until something has happened that the next `discover` will report, and returns true; or
  /// returns false if there is nothing to watch for now. It is called again and again, on a thread
  /// of its own, from the first discovery on.
  virtual bool watch() { return false; }

  /// What loads `work.bitstream_file` into a device that is `programmable`, or readies one that
  /// `needs_prepare`. The caller runs it, within a time limit and one at a time for each device.
  /// This and `clean_up` are called from any thread. By default they give the configured commands.
  /// An error counts against the device, so it must not depend on what the bitstream holds.
  [[nodiscard]] virtual Expected<Command> prepare(const pb::DeviceWork& work) const;

  /// The command that cleans up a device that `needs_clean_up`.
  [[nodiscard]] virtual Expected<Command> clean_up(const pb::DeviceWork& work) const;

  /// Checks that the bitstream is in the device, once the command that loads it has exited with 0.
  [[nodiscard]] virtual Expected<> confirm_bitstream(
      const pb::DeviceWork& /*work*/, const Command& /*command*/,
      const native::CommandOutput& /*output*/) const {
    return {};
  }

  /// Held from before `prepare` until after `confirm_bitstream`. By default it locks nothing, and
  /// devices are programmed side by side.
  [[nodiscard]] virtual std::unique_lock<std::mutex> lock_for_programming() const { return {}; }

  /// For a device whose `memory_limit` is not NONE. This and `limit_memory` are called from any
  /// thread.
  [[nodiscard]] virtual Expected<MemoryByProcess> memory_by_process(
      const pb::DeviceWork& /*work*/) const {
    return fail("its plugin does not measure memory");
  }

  /// For a device whose `memory_limit` is DRIVER: keeps `work.cgroup` to `work.memory_limit_bytes`.
  [[nodiscard]] virtual Expected<> limit_memory(const pb::DeviceWork& /*work*/) const {
    return fail("its plugin sets no limits");
  }
};

std::vector<std::string> plugin_names();

/// "script:NAME" is one of several of that plugin.
Expected<std::unique_ptr<Plugin>> make_plugin(const std::string& name);

/// The plugins that need no settings and whose driver or tool is on this machine.
std::vector<std::string> detect_plugins();

/// Runs the plugin and completes its answer with what all plugins share: the request's `only`, the
/// configured commands, processes outside Berth, and the devices that are let go.
pb::Discovery run_discovery(Plugin& plugin, const pb::Discover& request);

struct WorkFailure {
  std::string reason;
  /// Only in programming: no bitstream could have been loaded, so the job's own is not to blame.
  bool device_at_fault = false;
};

/// Runs the plugin's command for the work. The reason has the command's own words.
tl::expected<void, WorkFailure> run_work(const Plugin& plugin, const pb::DeviceWork& work);

/// Does work of any kind, and returns it as the answer to the node.
pb::DeviceWork answer_work(const Plugin& plugin, pb::DeviceWork work);

}  // namespace berth::devices
