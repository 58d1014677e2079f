#pragma once

// Berth's client library. It needs C++17, and reports every failure as a value.
//
// A request whose connection breaks is repeated on a new one, which never does anything twice, so a
// restart of the scheduler shows only as a pause. An object serves one thread at a time. Each has a
// connection of its own, and none depends on the one that made it.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace berth {

using JobId = std::uint64_t;
using Milliseconds = std::chrono::milliseconds;
/// An empty timeout means no limit.
using Timeout = std::optional<Milliseconds>;
using Time = std::chrono::time_point<std::chrono::system_clock, Milliseconds>;

// ---- Errors ----

struct Error {
  enum class Code : std::uint8_t {
    internal,
    invalid,
    not_found,
    denied,
    never_fits,   ///< No known node could hold the job.
    unavailable,  ///< Asking again later may work.
    output_gone,
    limit,
    disk_full,
    timed_out,  ///< The caller's own timeout. Whatever was awaited goes on.
  };

  Code code = Code::internal;
  std::string message;
};

/// A value or an error. Asking for the one that it does not hold throws std::bad_variant_access.
template <class T = std::monostate>
class [[nodiscard]] Result {
 public:
  Result(T value = {}) : held_(std::move(value)) {}
  Result(Error error) : held_(std::move(error)) {}

  explicit operator bool() const { return held_.index() == 0; }
  T& operator*() & { return std::get<0>(held_); }
  const T& operator*() const& { return std::get<0>(held_); }
  T operator*() && { return std::get<0>(std::move(held_)); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  [[nodiscard]] const Error& error() const { return std::get<1>(held_); }

 private:
  std::variant<T, Error> held_;
};

// ---- What to run. Each member means what the flag of that name means to `berth submit`. ----

/// Amounts count to four decimals, and are rounded down.
struct Resources {
  std::optional<double> gpu;  ///< Whole devices, or a share of one.
  std::optional<double> fpga;
  std::map<std::string, double> devices;  ///< Of other kinds.
  std::optional<double> cpu;
  std::int64_t memory_bytes = 0;
  std::string gpu_model;
  std::int64_t gpu_memory_bytes = 0;
  std::string bitstream;  ///< An absolute path, or an id.
  std::string constraint;
  std::string profile;
  std::map<std::string, std::string> counted;  ///< Such as {"licence", "2"}.
  std::string fpga_model;
};

struct Mount {
  std::string source;
  std::string target;
  bool writable = false;
};

using Environment = std::map<std::string, std::string>;

/// A task with any such files runs in a folder of its own, which has them. A job's files have at
/// most 8 MiB in all.
struct File {
  std::string name;  ///< Relative, such as "data/input.csv".
  std::string content;
  bool executable = false;
};

/// A terminal's size.
struct Window {
  std::uint16_t rows = 24;
  std::uint16_t columns = 80;
};

/// What jobs and pools have in common.
struct Settings {
  std::string name;
  Resources resources;  ///< Of each task.
  Environment environment;
  bool inherit_environment = true;  ///< This process's. A task in an image never does.
  std::string working_dir;          ///< Empty: this process's.
  std::string image;
  std::vector<Mount> mounts;
  std::uint32_t retries = 0;
  std::uint32_t max_running = 0;
  Milliseconds time_limit{0};
  std::optional<Milliseconds> grace;
  std::string queue;
  std::int32_t priority = 0;
  std::vector<JobId> after_ok;
  std::vector<JobId> after_any;
  std::string output;
  std::string error;
  bool queue_anyway = false;
  std::vector<File> files;
};

struct JobRequest : Settings {
  std::vector<std::string> command;
  std::uint32_t tasks = 1;
  bool gang = false;
  bool input = false;  ///< Its one task reads from `Client::input`, and not from /dev/null.
  std::optional<Window> terminal;  ///< The same, with a terminal for all three streams.
};

struct PoolRequest : Settings {
  std::uint32_t executors = 1;  ///< With 0, each task waits in the queue for room of its own.
  Resources executor_resources;
  /// It closes after this long with nothing to run. 0: 10 minutes.
  Milliseconds idle_limit{0};
};

struct Command {
  std::vector<std::string> words;
  // NOLINTNEXTLINE(readability-redundant-member-init): leaving it out draws no -Wextra warning.
  Environment environment = {};  ///< Over the pool's.
};

/// A further process in a running task. It has the task's user, environment, limits and devices.
struct ExecRequest {
  Command command;
  std::optional<std::uint32_t> task;  ///< Needed if the group has several.
  std::string group;                  ///< Needed if the job has several.
  bool input = false;                 ///< As in a JobRequest, from `Process::input`.
  std::optional<Window> terminal;
};

// ---- What the scheduler tells ----

enum class State : std::uint8_t { pending, running, succeeded, failed, cancelled, lost };

/// Returns a word such as "pending" or "running".
std::string to_string(State state);
inline bool has_ended(State state) {
  return state != State::pending && state != State::running;
}

struct Submitted {
  JobId id = 0;
  std::vector<std::string> notices;  ///< What the job really gets, where that is not what it said.
};

/// Describes a task as of its latest attempt.
struct TaskInfo {
  std::string group;
  std::uint32_t index = 0;
  std::uint32_t attempt = 0;  ///< 0 if it never began.
  State state = State::pending;
  std::optional<int> exit_code;
  std::string reason;
  std::string node;
};

struct JobInfo {
  JobId id = 0;
  std::string name;
  std::string user;
  std::string queue;
  State state = State::pending;
  std::optional<int> exit_code;  ///< Of the first task, by index, that did not succeed; or 0.
  std::string reason;            ///< Why it waits, or why it ended as it did.
  bool cancel_requested = false;
  bool open = false;    ///< A pool that still takes tasks.
  Resources resources;  ///< Of each task of its first group.
  std::uint32_t task_count = 0;
  std::uint32_t tasks_running = 0;
  std::uint32_t tasks_ended = 0;
  std::uint32_t executors = 0;  ///< Held now. Only `show` tells.
  Time submitted_at;
  std::optional<Time> started_at;
  std::optional<Time> ended_at;
  std::vector<TaskInfo> tasks;
  bool held = false;                      ///< It starts no task until it is released.
  std::uint32_t attempts_with_files = 0;  ///< They have left files, which `berth fetch` brings.
  std::uint32_t attempts_cut = 0;         ///< A part of their output is not kept.
  bool plain_exit = false;                ///< It has ended, and `reason` only repeats `exit_code`.
  bool node_offline = false;              ///< It waits for a node that is offline.
};

struct DeviceOwner {
  JobId job = 0;
  std::string user;
  double share = 0;
  bool is_executor = false;
};

struct DeviceInfo {
  std::string node;
  std::string id;
  std::string kind;
  std::string model;
  bool stand_in = false;
  std::string problem;  ///< Why it takes no work. Empty if it does.
  double free = 0;      ///< The share that new work can have.
  std::optional<std::int64_t> memory_bytes;
  std::optional<std::int64_t> memory_used_bytes;
  std::optional<double> utilization_percent;
  std::vector<DeviceOwner> owners;  ///< An executor stands for the tasks in it.
};

struct NodeInfo {
  std::string name;
  std::string problem;  ///< Why it takes no work. Empty if it does.
  double cpu = 0;
  double free_cpu = 0;
  std::vector<DeviceInfo> devices;
};

struct NodePage {
  std::vector<NodeInfo> nodes;
  bool more = false;
};

struct Overview {
  std::uint64_t nodes = 0;
  std::uint64_t nodes_online = 0;
  std::uint64_t jobs_pending = 0;
  std::uint64_t jobs_running = 0;
};

struct Event {
  enum class Kind : std::uint8_t {
    unknown,  ///< From a later release.
    submitted,
    task_assigned,
    task_started,
    task_retrying,
    task_ended,
    executor_added,
    executor_removed,
    held,
    released,
    cancelling,
    closed,
    ended,
    task_returned,  ///< Its node is back with an attempt that was given up, which counts again.
  };

  std::uint64_t sequence = 0;
  Time at;
  Kind kind = Kind::unknown;
  std::string group;                   ///< Only for a task.
  std::optional<std::uint32_t> index;  ///< The task's or the executor's.
  std::uint32_t attempt = 0;           ///< Only for a task.
  std::string node;
  std::optional<State> state;  ///< The task's or the job's.
  std::optional<int> exit_code;
  std::string reason;
};

/// Returns a word such as "task_started".
std::string to_string(Event::Kind kind);

struct LogRequest {
  std::optional<std::uint32_t> task;  ///< Nothing: the first.
  std::string group;                  ///< Empty: the first.
  std::uint32_t attempt = 0;          ///< 0: all, in order.
  bool follow = false;                ///< Go on until the task has ended.
  /// If set, it is called after each attempt's output, with the reason if that was lost.
  std::function<void(std::uint32_t attempt, const std::optional<Error>& loss)> after_attempt;
  bool attached = false;  ///< This is the reader that JobSpec.attached speaks of.
};

struct Logs {
  std::string out;
  std::string err;
};

// ---- Asking ----

class Session;
namespace client {
class Protocol;
}

/// Receives output piece by piece. It returns false to stop the reading.
using OutputTaker = std::function<bool(std::string_view out, std::string_view err)>;

/// A job's events in order, with none left out and none twice.
class EventStream {
 public:
  /// The result is empty after the job's last event or, unless following, after the latest one.
  Result<std::optional<Event>> next(Timeout timeout = {});

  /// Give it to `Client::events` as `after` to go on from here, in any process.
  [[nodiscard]] std::uint64_t position() const;

  EventStream(EventStream&&) noexcept;
  EventStream& operator=(EventStream&&) noexcept;
  ~EventStream();

 private:
  friend class Client;
  friend class Pool;
  struct Reader;
  explicit EventStream(std::unique_ptr<Reader> reader);
  static Result<EventStream> open(Session& session, JobId job, std::uint64_t after, bool follow);

  std::unique_ptr<Reader> reader_;
};

/// A job that holds its executors open for the tasks that it is fed. Destroying it closes the pool
/// if the scheduler can be reached at once; otherwise the idle limit does.
class Pool {
 public:
  [[nodiscard]] JobId id() const;
  [[nodiscard]] const std::vector<std::string>& notices() const;

  /// Returns the index of the first new task; the others follow it. `key` is as for
  /// `Client::submit`.
  Result<std::uint32_t> feed(const std::vector<Command>& commands, const std::string& key = {});

  Result<TaskInfo> wait(std::uint32_t index, Timeout timeout = {});

  /// Returns each task once, in the order in which they end. The result is empty when all tasks
  /// that were fed have been returned.
  Result<std::optional<TaskInfo>> next(Timeout timeout = {});

  /// The tasks that were fed still run. The job then ends, and its executors are given up.
  Result<> close();

  Pool(Pool&&) noexcept;
  Pool& operator=(Pool&&) noexcept;
  ~Pool();

 private:
  friend class Client;
  class Tracker;
  explicit Pool(std::unique_ptr<Tracker> tracker);
  static Result<Pool> track(Session& session, Submitted pool);

  std::unique_ptr<Tracker> tracker_;
};

/// The standard input of a task or a Process. Each call waits until the process has started and has
/// room, and returns false if it will read no more. A new Input continues after what was written
/// before, but two must not write in turns. A task that has been sent input is not retried, unless
/// `recall_from` allows it.
class Input {
 public:
  /// Returns some of the bytes that were written before, from an offset on.
  using Recall = std::function<Result<std::string>(std::uint64_t offset)>;

  /// Lets the task be retried for as long as no more than `limit` bytes have been written. Each
  /// later call, also a `write` of nothing, then first gives a new attempt all the earlier bytes.
  /// Call it before the first write, and end with `close_for_good`.
  void recall_from(Recall recall, std::uint64_t limit);

  Result<bool> write(std::string_view bytes);
  Result<bool> resize(Window window);
  Result<bool> close();

  /// Closes the input of this attempt and of each later one, which would otherwise wait for its
  /// input for ever. It returns once there can be no further attempt.
  Result<> close_for_good();

  Input(Input&&) noexcept;
  Input& operator=(Input&&) noexcept;
  ~Input();

 private:
  friend class Client;
  friend class Process;
  class Sender;
  explicit Input(std::unique_ptr<Sender> sender);
  static Input of_task(const Session& session, JobId job);

  std::unique_ptr<Sender> sender_;
};

/// What `Client::exec` has started. Destroying it hangs up. Any thread may call its const members
/// at any time.
class Process {
 public:
  [[nodiscard]] Input input() const;

  /// Follows the output to its end, and returns the exit code. The result is empty if `take`
  /// returned false, the process was hung up on or its task ended first. A further call goes on
  /// where this one stopped.
  Result<std::optional<int>> stream_output(const OutputTaker& take);

  /// These two give up after 5 seconds.
  [[nodiscard]] Result<> signal(int number) const;
  /// Ends what is left of the process with SIGHUP, and removes its output.
  [[nodiscard]] Result<> hang_up() const;

  Process(Process&&) noexcept;
  Process& operator=(Process&&) noexcept;
  ~Process();

 private:
  friend class Client;
  struct Handle;
  explicit Process(std::unique_ptr<Handle> handle);
  static Result<Process> start(Session& session, JobId job, const ExecRequest& request);

  std::unique_ptr<Handle> handle_;
};

struct ClientOptions {
  std::string address;      ///< A socket's path or HOST:PORT. Empty: what the CLI would use.
  std::string certificate;  ///< For HOST:PORT. Empty: likewise.
  /// How long a scheduler that has gone away is waited for.
  Milliseconds patience = std::chrono::minutes(10);
};

class Client {
 public:
  /// Connects, and fails at once if the scheduler is not there.
  static Result<Client> connect(const ClientOptions& options = {});

  /// Makes a client that connects, or fails, with its first request.
  explicit Client(const ClientOptions& options = {});

  [[nodiscard]] const std::string& address() const;

  /// Offers the requests that this header lacks, on the same connection. See <berth/protocol.hpp>.
  client::Protocol& protocol();

  /// For 15 minutes, a submission with the same `key` of up to 128 bytes returns the same job. That
  /// makes it safe to repeat after a crash of the caller's own.
  Result<Submitted> submit(const JobRequest& request, const std::string& key = {});
  Result<Pool> open_pool(const PoolRequest& request, const std::string& key = {});
  /// Takes over a pool of the same user's, with all that it has been fed.
  Result<Pool> attach_pool(JobId job);

  /// Returns the job with up to `max_tasks` of its tasks.
  Result<JobInfo> show(JobId job, std::uint64_t max_tasks = 1000);
  /// Returns the job, without its tasks, once it has ended.
  Result<JobInfo> wait(JobId job, Timeout timeout = {});
  /// It returns before the job has ended. `kill` skips the grace period.
  Result<JobInfo> cancel(JobId job, bool kill = false);
  /// Cancels the job as Ctrl-C would: with SIGINT, and no kill.
  Result<JobInfo> interrupt(JobId job);
  /// The job starts no more tasks until it is released. Those that run go on.
  Result<JobInfo> hold(JobId job);
  /// Lifts a hold. After a restore, `force` does so although some node has yet to say what it runs.
  Result<JobInfo> release(JobId job, bool force = false);

  /// Returns the input of a job that was submitted with `input` or `terminal`.
  [[nodiscard]] Input input(JobId job) const;
  /// Starts a further process in a task. Only the job's owner may. It fails as `unavailable` until
  /// the task runs, and a task has at most 16 such processes at once.
  Result<Process> exec(JobId job, const ExecRequest& request);

  Result<Logs> logs(JobId job, const LogRequest& request = {});
  /// Reads the output piece by piece, until `take` returns false. If a part of the output was not
  /// kept, this gives all the rest before it fails as `output_gone`.
  Result<> stream_logs(JobId job, const LogRequest& request, const OutputTaker& take);

  /// Returns the events after the sequence number `after`.
  Result<EventStream> events(JobId job, std::uint64_t after = 0, bool follow = true);

  /// Returns the unfinished jobs, newest first.
  Result<std::vector<JobInfo>> jobs(std::uint64_t limit);
  /// Returns up to `limit` nodes whose names come after `after`.
  Result<NodePage> nodes(std::uint32_t limit, const std::string& after = {});
  Result<std::vector<DeviceInfo>> devices();
  Result<Overview> overview();

  /// A copy has a connection of its own, as for another thread.
  Client(const Client& other);
  Client(const Client& other, Milliseconds patience);
  Client(Client&&) noexcept;
  Client& operator=(Client other) noexcept;
  ~Client();

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace berth
