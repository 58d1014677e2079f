#include <grp.h>
#include <pwd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "native/shim/job_process.hpp"
#include "tools/berth-image/task.hpp"

namespace berth::image {
namespace {

void look_up_user(Task& task) {
  task.uid = ::getuid();
  task.gid = ::getgid();
  task.umask = ::umask(022);
  const passwd* account = ::getpwuid(task.uid);
  task.user = account != nullptr ? account->pw_name : "user" + std::to_string(task.uid);
  if (account != nullptr && ::access(account->pw_dir, X_OK) == 0) task.home = account->pw_dir;
  const group* primary = ::getgrgid(task.gid);
  task.group = primary != nullptr ? primary->gr_name : "group" + std::to_string(task.gid);
}

/// Leaves this process with no variables.
Variables take_job_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with(native::kJobVariablePrefix))
      set_variable(variables, text.substr(native::kJobVariablePrefix.size()));
  }
  ::clearenv();
  return variables;
}

/// What can be refused at once is checked before the image is pulled.
Expected<native::CachedImage> prepare(const Task& task) {
  auto mounts = native::check_image_support(task.spec.tool_path).and_then([&] {
    return check_mounts(task.spec);
  });
  if (!mounts) return tl::unexpected(mounts.error());
  return obtain_image(task).and_then([&](native::CachedImage image) {
    return enter_bundle(task, image.path, std::move(*mounts), find_driver_files(task.spec))
        .map([&] { return std::move(image); });
  });
}

/// Ends as the command has, so that the shim sees what it would of a plain job.
int pass_on(int status) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  sigset_t fatal;
  sigemptyset(&fatal);
  sigaddset(&fatal, WTERMSIG(status));
  ::sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
  ::raise(WTERMSIG(status));
  return 128 + WTERMSIG(status);
}

int give_up(const Task& task, const StartFailure& failure) {
  report(task, {native::ImageStatus::Stage::failed, failure.cause});
  return failure.exit_code;
}

int run(Task task) {
  auto spec = native::parse_image_spec(
      native::read_file(native::join(task.folder, native::kImageSpecFile)).value_or(""));
  if (!spec) {
    native::write_all(STDERR_FILENO, "berth-image cannot read its spec in " + task.folder + '\n');
    return native::kStartFailedCode;
  }
  task.spec = std::move(*spec);
  task.variables = take_job_variables();
  ::setenv("PATH", task.spec.tool_path.c_str(), 1);
  look_up_user(task);

  const auto image = prepare(task);
  if (!image) return give_up(task, {image.error().message, native::kStartFailedCode});
  const auto status = run_bundle(task);
  if (!status) return give_up(task, status.error());
  native::mark_used(*image);
  return pass_on(*status);
}

}  // namespace

void report(const Task& task, const native::ImageStatus& status) {
  const auto file =
      native::open_file(native::join(task.folder, native::kImageStatusFile), O_WRONLY | O_APPEND);
  if (!file || !native::write_all(file->get(), format(status)))
    native::write_all(STDERR_FILENO, "berth-image: " + format(status));
}

}  // namespace berth::image

int main(int argc, char** argv) {
  if (argc < 3) {
    berth::native::write_all(STDERR_FILENO, "berth-image is started by berth-node, not by hand\n");
    return 2;
  }
  if (argc > 3 && std::string_view(argv[1]) == "--join") {
    const auto failure = berth::image::join_task(argv[2], {argv + 3, argv + argc});
    berth::native::write_all(STDERR_FILENO, "berth: " + failure.cause + '\n');
    return failure.exit_code;
  }
  return berth::image::run({.folder = argv[1], .command = {argv + 2, argv + argc}});
}
