// Runs a further command beside a task in an image, for `berth exec`.

#include <fmt/format.h>
#include <sched.h>
#include <sys/prctl.h>

#include "tools/berth-image/task.hpp"

namespace berth::image {
namespace {

Expected<> enter(const std::string& pid) {
  auto user = native::open_file(fmt::format("/proc/{}/ns/user", pid), O_RDONLY);
  auto mounts = native::open_file(fmt::format("/proc/{}/ns/mnt", pid), O_RDONLY);
  if (!user || !mounts || ::setns(user->get(), CLONE_NEWUSER) != 0 ||
      ::setns(mounts->get(), CLONE_NEWNS) != 0)
    return native::cannot("enter", "the task's image");
  // The task has none either, even as root.
  for (int capability = 0; ::prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
  return {};
}

}  // namespace

StartFailure join_task(const std::string& supervisor_pid, Words command) {
  // That process works in the bundle, which only its mount namespace has.
  const std::string bundle = fmt::format("/proc/{}/cwd/", supervisor_pid);
  const std::string pid = native::read_file(bundle + "pid").value_or("");
  const Json config =
      Json::parse(native::read_file(bundle + kConfigFile).value_or(""), nullptr, false);
  if (pid.empty() || !config.contains("process"))
    return {"the task's image has not started yet", native::kStartFailedCode};
  if (const auto entered = enter(pid); !entered)
    return {entered.error().message, native::kStartFailedCode};

  Variables variables;
  for (const auto& entry : config["process"].value("env", Words())) set_variable(variables, entry);
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 0);
  const std::string folder = config["process"].value("cwd", "/");
  if (::chdir(folder.c_str()) != 0)
    return {native::cannot("enter the working folder", folder).value().message,
            native::kStartFailedCode};
  ::execvp(command[0].c_str(), native::to_argv(command).data());
  const int error = errno;
  return {native::cannot("run the command", command[0], error).value().message,
          error == ENOENT ? native::kNotFoundCode : native::kCannotExecuteCode};
}

}  // namespace berth::image
