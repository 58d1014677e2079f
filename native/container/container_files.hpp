#pragma once

// What a node and its shims exchange. A shim outlives upgrades of the node, so everything here
// apart from LaunchPlan is a versioned format that later releases must go on reading.
//
// A container's folder belongs to the node's user, and its shim holds a lock on the folder itself:
//   manifest                  who runs here, on which devices; there before the job's first step
//   exit                      how the main process ended; synced unless the node's store has it
//   stdout, stderr            the output, from its first byte on
//   stdout.cut, stderr.cut    the part of that which is not kept, and is a hole in the file
//   stdout.pipe, stderr.pipe  FIFOs that the job writes to
//   control                   the shim's socket
//   short-of-memory, short-of-shared-memory, short-of-processes
//                             empty; the node has killed the container for that cause
//   exec/N.stdout, .stderr, .exit  of a further process, a session, until its client hangs up
//
// The control socket carries lines, and either side ignores those it does not know:
//   shim:  "berth-control 1 PID TIME"  greets each connection with the job's pid and start time
//   shim:  "stuck"                     some processes have survived a kill
//   shim:  "disk-full", "disk-free"    output waits for room on the disk; it no longer does
//   shim:  "ended"                     the exit is written, nothing is left and the lock is free
//   node:  "stored"                    the result is synced in the node's store
//   node:  "stop SERIAL SIGNAL GRACE"  signal, then kill after GRACE ms; -1 is never
//   node:  "await BYTES"               asks for one "output" once there is more than BYTES
//   node:  "await-session N BYTES"     the same for a session, or for its end
//   node:  "delivered N OUT ERR"       the attached reader of session N has so much of each stream
//   node:  "detach"                    the job's attached reader has gone
//   node:  "talk TEXT"                 an escaped SessionRequest, answered by one of the next three
//   shim:  "taken ID", "unread ID" (nothing reads the input any more), "refused ID WHY"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/exit_record.hpp"
#include "native/sys/process.hpp"

namespace berth::native {

inline constexpr const char* kManifestFile = "manifest";
inline constexpr const char* kExitFile = "exit";
inline constexpr const char* kControlSocket = "control";
inline constexpr const char* kStdoutFile = "stdout";
inline constexpr const char* kStderrFile = "stderr";
inline constexpr const char* kPipeSuffix = ".pipe";
inline constexpr const char* kCutSuffix = ".cut";
inline constexpr const char* kShortOfMemoryFile = "short-of-memory";
inline constexpr const char* kShortOfSharedMemoryFile = "short-of-shared-memory";
inline constexpr const char* kShortOfProcessesFile = "short-of-processes";
inline constexpr const char* kSessionFolder = "exec";
inline constexpr std::string_view kControlGreeting = "berth-control 1";

/// `file` is kStdoutFile, kStderrFile or kExitFile. Session 0 is the job itself.
inline std::string session_file(std::uint32_t session, const std::string& file) {
  return session == 0 ? file : join(kSessionFolder, std::to_string(session) + '.' + file);
}

// The descriptors that a shim inherits. Any further ones are claims on devices, only to be held.
inline constexpr int kFolderFd = 3;
inline constexpr int kControlFd = 4;
inline constexpr int kPlanFd = 5;
/// A shim has these two only if it starts a job that has namespaces.
inline constexpr int kMountsFd = 6;
inline constexpr int kIpcFd = 7;
/// The most that one message can carry.
inline constexpr std::size_t kMaxInheritedFds = 253;

struct HeldDevice {
  std::string kind;
  std::string id;
  std::int64_t share = 0;
};

/// A device of another container in the same gang, which this one may open too.
struct PeerDevice {
  std::string container;
  HeldDevice device;
};

/// Tells a job's namespaces from all others that exist. All are 0 for a job that uses the host's.
struct NamespaceIds {
  ino_t mounts = 0;
  ino_t ipc = 0;
  dev_t device = 0;  ///< Of its /dev/shm.
};

struct Manifest {
  std::string container;
  std::string user;  ///< The name that the scheduler knows the owner by, if any.
  uid_t uid = 0;
  gid_t gid = 0;
  std::int64_t cpu = 0;
  std::int64_t memory_bytes = 0;
  std::vector<HeldDevice> devices;
  std::vector<PeerDevice> peer_devices;
  std::string cores;  ///< The CPUs that it is pinned to, as a list, if any.
  NamespaceIds namespaces;
  std::string cgroup;       ///< It is empty without isolation.
  std::string oom_counter;  ///< The cgroup file that counts out-of-memory kills, if any.
  std::int64_t time_limit_ms = 0;
  std::int64_t grace_ms = 0;
  std::int64_t max_output_bytes = 0;  ///< It limits each stream, unless it is 0.
  bool attached = false;              ///< No output is cut before its reader has it.

  // The shim fills in the rest.
  std::string boot_id;
  ProcessIdentity shim;
  ProcessIdentity job;
  std::int64_t started_wall_ms = 0;
  std::int64_t started_boot_ms = 0;
};

/// The bytes of a stream, from `from` up to `to`, that are not kept.
struct OutputCut {
  std::int64_t from = 0;
  std::int64_t to = 0;
};

/// Says what a process has as its standard input.
struct InputSpec {
  enum class Kind : std::uint8_t { none, pipe, terminal };

  Kind kind = Kind::none;
  std::uint16_t rows = 0;
  std::uint16_t columns = 0;
};

/// A client's request to a shim. With a `command` it starts the session; otherwise it is input.
struct SessionRequest {
  std::int64_t id = 0;
  std::uint32_t session = 0;
  std::vector<std::string> command;
  std::vector<std::string> environment;
  InputSpec input;  ///< Without a command, it can only resize the terminal.
  std::int64_t offset = 0;
  std::string bytes;
  bool close = false;
  int signal = 0;
  bool hang_up = false;
};

struct Redirect {
  std::string path;  ///< If it is empty, the stream is not redirected.
  bool truncate = false;
};

/// A variable that keeps its value only if that is a path which the job's user can reach.
struct PathVariable {
  std::string name;
  std::string otherwise;  ///< This is its value otherwise. If it is empty, the variable is unset.
};

/// What a new shim is to do. It is handed over in memory, so no environment is left on disk.
struct LaunchPlan {
  bool resume = false;  ///< Take over the running job of `manifest` from a shim that died.
  Manifest manifest;
  std::string shim_cgroup;
  bool unified = false;                    ///< The two cgroups are on the v2 hierarchy.
  std::vector<std::string> limit_cgroups;  ///< Further v1 cgroups for the job to join.
  std::vector<gid_t> groups;
  mode_t umask = 0;
  std::string working_dir;
  std::vector<std::string> command;
  std::vector<std::string> environment;
  std::vector<PathVariable> path_variables;
  std::map<std::string, std::uint64_t> soft_limits;  ///< By the names that prlimit(1) uses.
  /// It limits all of the user's processes on the host, unless it is 0.
  std::int64_t max_user_processes = 0;
  /// Unless it is empty, it is created with the user's rights.
  std::string folder_to_create;
  InputSpec input;
  Redirect output_file;
  Redirect error_file;
  /// For a job in an image, a session runs this command, followed by the job's pid and its own
  /// command.
  std::vector<std::string> join_command;
};

std::string format(const Manifest& manifest);
std::string format(const ExitRecord& exit);
std::string format(const OutputCut& cut);
std::string format(const LaunchPlan& plan);
std::string format(const SessionRequest& request);
std::optional<SessionRequest> parse_session_request(std::string_view text);
std::optional<Manifest> parse_manifest(std::string_view text);
std::optional<ExitRecord> parse_exit(std::string_view text);
/// Reads which part of the file `stream` in `folder` is cut. The range is empty if none is.
OutputCut read_cut(int folder, const std::string& stream);
std::optional<LaunchPlan> parse_plan(std::string_view text);

}  // namespace berth::native
