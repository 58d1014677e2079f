#include "host/stager.hpp"

#include <filesystem>

#include "base/text.hpp"
#include "native/sys/spawn.hpp"

namespace berth::host {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWorkSuffix = ".work";

std::string work_path(const config::NodeConfig& config) {
  std::error_code ignored;
  const fs::path base = config.work_dir.empty() ? fs::path(config.state_dir)
                                                : fs::path(config.work_dir) / config.name;
  return fs::absolute(base / "", ignored).lexically_normal().parent_path().string() + kWorkSuffix;
}

std::vector<native::FileToStage> files_for(const core::StartContainer& effect) {
  std::vector<native::FileToStage> files;
  if (!effect.files) return files;
  for (const auto& file : *effect.files) {
    if (std::ranges::count(file.groups(), effect.launch.assignment().container().group()) > 0)
      files.push_back({file.path(), file.content(), file.executable()});
  }
  return files;
}

native::ImageMount to_native(const pb::Mount& mount, bool optional) {
  return {mount.source(), mount.target().empty() ? mount.source() : mount.target(),
          mount.writable(), optional};
}

native::ImageDevice to_native(const pb::KnownDevice& device) {
  native::ImageDevice converted{device.id(), device.plugin()};
  for (const auto& file : device.files()) {
    if (!file.path().empty())
      (file.shared() ? converted.shared_paths : converted.paths).push_back(file.path());
  }
  return converted;
}

}  // namespace

Stager::Stager(const config::NodeConfig& config, native::ContainerFolders folders)
    : settings_(config.container_images),
      folders_(std::move(folders)),
      task_folders_(work_path(config)),
      program_(native::sibling_program(native::kImageProgram)) {}

Expected<> Stager::check_image_support(const config::NodeConfig& config) {
  if (!config.container_images.enabled) return fail("its configuration turns them off");
  const std::string program = native::sibling_program(native::kImageProgram);
  if (::access(program.c_str(), X_OK) != 0) return native::cannot("run", program);
  return native::check_image_support(config.container_images.tool_path);
}

Expected<> Stager::provide(const core::StartContainer& effect, native::LaunchPlan& plan) {
  const auto& launch = effect.launch;
  if (!launch.staged() && launch.image().empty()) return {};
  const std::string& name = plan.manifest.container;
  const native::Rights user{plan.manifest.uid, plan.manifest.gid};
  if (auto created = task_folders_.create(name); !created) return created;
  if (launch.staged()) {
    auto work = task_folders_.stage(name, user, files_for(effect), plan.umask);
    if (!work) return tl::unexpected(work.error());
    plan.working_dir = std::move(*work);
    for (auto& entry : plan.environment) {
      if (entry.starts_with("PWD=") && launch.image().empty()) entry = "PWD=" + plan.working_dir;
    }
  }
  return launch.image().empty() ? Expected<>() : provide_image(effect, user, plan);
}

Expected<> Stager::provide_image(const core::StartContainer& effect, const native::Rights& user,
                                 native::LaunchPlan& plan) {
  if (!settings_.enabled) return fail("the node's configuration turns images off");
  if (auto usable = check_tools(); !usable) return usable;
  const auto& launch = effect.launch;
  native::ImageSpec spec{.image = launch.image(),
                         .digest = launch.image_digest(),
                         .tool_path = settings_.tool_path,
                         .working_dir = std::exchange(plan.working_dir, "/"),
                         .checkpoint_dir = launch.checkpoint_dir(),
                         .cdi_dirs = settings_.cdi_dirs};
  // Without root, a job has no /dev/shm of its own. Only tasks that work together then need the
  // host's, where their files would outlast them.
  if (::geteuid() != 0 && launch.assignment().port() == 0 && launch.assignment().peers().empty())
    spec.shared_memory.clear();
  for (const auto& mount : launch.shared_paths()) spec.mounts.push_back(to_native(mount, true));
  for (const auto& mount : launch.mounts()) spec.mounts.push_back(to_native(mount, false));
  for (const auto& device : effect.devices) spec.devices.push_back(to_native(device));

  const std::string& name = plan.manifest.container;
  const std::string folder = task_folders_.path_of(name);
  plan.command.insert(plan.command.begin(), {program_, folder});
  plan.join_command = {program_, "--join"};
  for (auto& entry : plan.environment) entry.insert(0, native::kJobVariablePrefix);
  return task_folders_.describe_image(name, user, std::move(spec))
      .and_then([&] {
        return folders_.link_image_status(name, native::join(folder, native::kImageStatusFile));
      })
      .map([&] { starting_[core::id_of(launch.assignment())] = {}; });
}

void Stager::follow(core::ContainerId id) {
  if (task_folders_.containers().contains(to_string(id))) starting_.try_emplace(id);
}

std::vector<Stager::Progress> Stager::poll() {
  std::vector<Progress> changes;
  for (auto entry = starting_.begin(); entry != starting_.end();) {
    const auto status = folders_.image_status(to_string(entry->first));
    const bool starting = status && status->stage == native::ImageStatus::Stage::note;
    const Progress now{entry->first, starting ? printable(status->text) : "",
                       status ? status->digest : ""};
    if (const Progress before = std::exchange(entry->second, now);
        before.note != now.note || before.image_digest != now.image_digest)
      changes.push_back(now);
    entry = starting ? std::next(entry) : starting_.erase(entry);
  }
  return changes;
}

bool Stager::retire(core::ContainerId id, bool keep) {
  starting_.erase(id);
  const std::string name = to_string(id);
  if (!(keep ? task_folders_.keep(name) : task_folders_.discard(name))) return false;
  folders_.unlink_image_status(name);
  return true;
}

Expected<> Stager::probe(const core::ProbeNode& probe, const std::string& name) {
  if (!probe.staged && !probe.in_image) return {};
  const std::array files{native::FileToStage{name, name}};
  const auto staged = task_folders_.create(name).and_then([&] {
    return task_folders_.stage(name, {::geteuid(), ::getegid()}, files, 0077);
  });
  task_folders_.discard(name);
  return staged.map([](const std::string&) {});
}

}  // namespace berth::host
