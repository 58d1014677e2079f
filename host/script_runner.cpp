#include "host/script_runner.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>

#include "base/text.hpp"
#include "native/sys/fields.hpp"
#include "native/sys/process.hpp"
#include "native/sys/spawn.hpp"

namespace berth::host {
namespace {

using Kind = core::RunScript::Kind;

constexpr off_t kMaxWordsBytes = 400;
constexpr std::size_t kMaxLines = 3;

/// The node leaves its children to the kernel to reap, so this shell reports the exit code on
/// descriptor 4. It holds the lock on 3. Whatever the script leaves running gets neither.
constexpr const char* kWrapper = R"(cd /
echo 0 >/proc/self/oom_score_adj
(exec "$@" 2>&1 3>&- 4>&-)
echo $? >&4)";

Expected<> check_executable(const std::string& program) {
  std::error_code ignored;
  if (std::filesystem::is_directory(program, ignored))
    return native::cannot("execute", program, EISDIR);
  if (::access(program.c_str(), X_OK) == 0) return {};
  const std::string cause = native::cannot("execute", program).value().message;
  return fail("{}{}", cause,
              program.find(' ') == std::string::npos
                  ? ""
                  : "; a script takes no arguments, so put them into a script of your own");
}

/// Each job has one byte of the file, at its id, and the health check has the first.
Expected<Fd> wait_for_lock(const std::string& file, core::JobId job) {
  return native::open_file(file, O_RDWR | O_CREAT, 0600).and_then([&](Fd lock) -> Expected<Fd> {
    struct flock byte {};
    byte.l_type = F_WRLCK;
    byte.l_start = static_cast<off_t>(core::number(job));
    byte.l_len = 1;
    while (::fcntl(lock.get(), F_OFD_SETLKW, &byte) != 0) {
      if (errno != EINTR) return native::cannot("lock", file);
    }
    return lock;
  });
}

/// Returns the exit code, or none if the wrapper itself was killed.
Expected<std::optional<std::int64_t>> run_wrapped(std::vector<std::string> command,
                                                  const Fd& output, const Fd& lock) {
  std::array<int, 2> ends{-1, -1};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return native::cannot("make", "a pipe");
  const Fd reader(ends[0]);
  Fd writer(ends[1]);
  command.insert(command.begin(), {"/bin/sh", "-c", kWrapper, "berth-script"});
  return native::spawn({std::move(command), {-1, output.get(), -1, lock.get(), writer.get()}})
      .map([&](pid_t) {
        writer = {};
        return native::to_number(trim(native::read_all(reader.get(), 16).value_or("")));
      });
}

/// The last lines of the output, as one line that begins with a colon. It is empty if there is
/// none.
std::string last_words(const Fd& output) {
  std::string tail(kMaxWordsBytes, '\0');
  const off_t from = std::max<off_t>(0, ::lseek(output.get(), 0, SEEK_CUR) - kMaxWordsBytes);
  const ssize_t size = ::pread(output.get(), tail.data(), tail.size(), from);
  tail.resize(static_cast<std::size_t>(std::max<ssize_t>(0, size)));
  std::vector<std::string> lines;
  for (const auto line : native::split(tail, '\n')) {
    if (!trim(line).empty()) lines.push_back(printable(trim(line)));
  }
  if (lines.size() > kMaxLines) lines.erase(lines.begin(), lines.end() - kMaxLines);
  return lines.empty() ? "" : fmt::format(": {}", fmt::join(lines, " / "));
}

}  // namespace

ScriptRunner::ScriptRunner(const config::NodeConfig& config)
    : scripts_(config.scripts),
      node_(config.name),
      lock_file_(native::join(config.state_dir, "scripts.lock")) {}

const config::Script& ScriptRunner::script_of(Kind kind) const {
  if (kind == Kind::health_check) return scripts_.health_check;
  return kind == Kind::prolog ? scripts_.prolog : scripts_.epilog;
}

std::vector<std::string> ScriptRunner::environment_for(const core::RunScript& request) const {
  std::string name(core::name_of(request.kind));
  std::ranges::replace(name, ' ', '_');
  std::vector<std::string> environment{fmt::format("PATH={}", config::kSystemPath),
                                       "BERTH_SCRIPT=" + name, "BERTH_NODE=" + node_};
  if (request.kind == Kind::health_check) return environment;
  const pb::User& user = request.user;
  environment.push_back(fmt::format("BERTH_JOB_ID={}", core::number(request.job)));
  environment.push_back("BERTH_USER=" +
                        (user.name().empty() ? std::to_string(user.uid()) : user.name()));
  return environment;
}

Expected<> ScriptRunner::check() const {
  for (const Kind kind : {Kind::prolog, Kind::epilog, Kind::health_check}) {
    const std::string& program = script_of(kind).program;
    if (program.empty()) continue;
    if (const auto found = check_executable(program); !found)
      return fail("the {} would close the node: {}", core::name_of(kind), found.error().message);
  }
  return {};
}

Expected<> ScriptRunner::run(const core::RunScript& request) const {
  const auto cannot_run = [](const Failure& why) {
    return fail("could not be run: {}", why.message);
  };
  const config::Script& script = script_of(request.kind);
  if (const auto found = check_executable(script.program); !found) return cannot_run(found.error());
  const auto lock = wait_for_lock(lock_file_, request.job);
  if (!lock) return cannot_run(lock.error());
  const auto output = native::memory_file("");
  if (!output) return cannot_run(output.error());

  std::vector<std::string> command{"/usr/bin/env", "-i"};
  std::ranges::move(environment_for(request), std::back_inserter(command));
  const std::chrono::duration<double> seconds = script.time_limit;
  command.insert(command.end(), {"timeout", "--signal=KILL", fmt::format("{:.3f}", seconds.count()),
                                 script.program});
  const std::int64_t began = native::monotonic_clock_ms();
  const auto code = run_wrapped(std::move(command), *output, *lock);
  if (!code) return cannot_run(code.error());
  if (*code == 0) return {};
  const std::string words = last_words(*output);
  if (*code == 128 + SIGKILL && Duration(native::monotonic_clock_ms() - began) >= script.time_limit)
    return fail("did not finish in {}{}", format_duration(script.time_limit), words);
  if (const auto exit_code = *code) return fail("exited with {}{}", *exit_code, words);
  return fail("was killed{}", words);
}

}  // namespace berth::host
