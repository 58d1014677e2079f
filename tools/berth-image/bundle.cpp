// The container's root folder and the runtime's configuration. Both are in a private mount
// namespace, so they go with the task's last process, however it ends. Only the task's changes to
// the image are on disk, in its folder.

#include <fmt/format.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <set>

#include "tools/berth-image/task.hpp"

namespace berth::image {
namespace {

namespace fs = std::filesystem;
using native::cannot;
using native::ImageMount;
using native::join;

constexpr const char* kWorkingDir = "/work";
constexpr const char* kDefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
constexpr const char* kHybridCgroups = "/sys/fs/cgroup/unified";

Expected<> check_mount(const ImageMount& mount) {
  const auto is_absolute = [](const std::string& path) {
    return path.starts_with('/') && path.find('\0') == std::string::npos;
  };
  if (!is_absolute(mount.source) || !is_absolute(mount.target) ||
      fs::path(mount.target).lexically_normal() == "/") {
    return native::fail(fmt::format("cannot mount {} at {}: give two absolute paths other than /",
                                    mount.source, mount.target));
  }
  if (::access(mount.source.c_str(), mount.writable ? W_OK : R_OK) == 0) return {};
  return cannot("mount", mount.source + (mount.writable ? " for writing" : ""));
}

bool is_within(const std::string& path, const std::string& folder) {
  return (path + '/').starts_with(fs::path(folder).append("").string());
}

/// Whether the name ends like a file's, as model.pt does. A number or a version, as in lr0.01 or
/// run.v2, does not, and neither do further settings, as in v1.base_lr3.
bool has_file_suffix(const fs::path& path) {
  const std::string suffix = path.extension();
  const auto is_alphanumeric = [](unsigned char c) { return std::isalnum(c) != 0; };
  return suffix.size() > 1 && std::isalpha(static_cast<unsigned char>(suffix[1])) != 0 &&
         std::all_of(suffix.begin() + 1, suffix.end(), is_alphanumeric) &&
         (suffix[1] != 'v' || suffix.find_first_not_of("0123456789", 2) != std::string::npos);
}

/// Makes sure that what the task writes at this path reaches the node, and returns the folder to
/// mount for that. A missing path with a suffix, such as model.pt, may be meant for a file, so its
/// parent is taken.
Expected<std::string> create_writable(const std::string& path) {
  fs::path folder = fs::path(path).lexically_normal();
  if (!native::exists(path) && has_file_suffix(folder) && folder.parent_path() != "/")
    folder = folder.parent_path();
  std::error_code error;
  if (!native::exists(folder)) fs::create_directories(folder, error);
  if (error) return cannot("create the folder", folder.string(), error.value());
  if (::access(folder.c_str(), W_OK) != 0) return cannot("write to", folder.string());
  return folder.string();
}

/// Not where it would hide the image's own programs, or lie in a mount of something else.
bool may_show_at_own_path(const std::string& folder, const std::vector<ImageMount>& mounts,
                          const Words& environment) {
  Words needed{"/etc", "/lib", "/lib64", "/usr/lib", "/usr/bin", "/proc", "/sys", "/dev"};
  for (const std::string_view entry : environment) {
    constexpr std::string_view kPath = "PATH=";
    if (!entry.starts_with(kPath)) continue;
    for (const auto place : native::split(entry.substr(kPath.size()), ':')) {
      if (!native::exists(join("image", place))) continue;
      needed.emplace_back(place);
    }
  }
  return std::ranges::none_of(needed,
                              [&](const std::string& place) { return is_within(place, folder); }) &&
         std::ranges::none_of(mounts, [&](const ImageMount& mount) {
           return mount.source != mount.target && is_within(folder, mount.target);
         });
}

/// The user is root there, with power over the new mount namespace and nothing else.
Expected<> enter_namespaces(const Task& task) {
  if (::unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return cannot("make", "a user namespace");
  return native::write_setting("/proc/self/setgroups", "deny")
      .and_then([&] {
        return native::write_setting("/proc/self/uid_map", fmt::format("0 {} 1", task.uid));
      })
      .and_then([&] {
        return native::write_setting("/proc/self/gid_map", fmt::format("0 {} 1", task.gid));
      });
}

Expected<> mount_bundle(const Task& task, const std::string& image) {
  const std::string bundle = join(task.folder, native::kImageMountPoint);
  if (::mount("tmpfs", bundle.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=700") != 0 ||
      ::chdir(bundle.c_str()) != 0) {
    return cannot("mount a tmpfs on", bundle);
  }
  for (const char* name : {"image", "layer", "rootfs", "sys"}) ::mkdir(name, 0755);
  // Relative paths, since an overlay's options cannot hold every character.
  const std::string changes = join("layer", native::kImageChanges);
  const std::string options =
      fmt::format("lowerdir=image,upperdir={},workdir=layer/scratch,userxattr,volatile", changes);
  if (::mount(join(image, kRootFolder).c_str(), "image", nullptr, MS_BIND, nullptr) != 0 ||
      ::mount(join(task.folder, native::kImageLayer).c_str(), "layer", nullptr, MS_BIND, nullptr) !=
          0 ||
      ::mkdir(changes.c_str(), 0755) != 0 || ::mkdir("layer/scratch", 0755) != 0 ||
      ::mount("overlay", "rootfs", "overlay", MS_NOSUID | MS_NODEV, options.c_str()) != 0) {
    return cannot(
        "mount", "an overlay on the image (that needs the node's work_dir on a local file system)");
  }
  if (::mount("/sys", "sys", nullptr, MS_BIND | MS_REC, nullptr) != 0)
    return cannot("mount", "/sys");
  // crun refuses a host with both versions of cgroups, even when it is to leave them alone.
  if (native::exists(kHybridCgroups) &&
      ::mount(kHybridCgroups, "/sys/fs/cgroup", nullptr, MS_BIND, nullptr) != 0) {
    return cannot("mount", kHybridCgroups);
  }
  return {};
}

// ---- Changes to the image's files. Its links must not lead out of it. ----

Fd open_within(const Fd& root, const std::string& path, int flags) {
  open_how how{.flags = static_cast<unsigned>(flags | O_CLOEXEC | O_NONBLOCK),
               .mode = (flags & O_CREAT) != 0 ? 0644U : 0U,
               .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  return Fd(static_cast<int>(::syscall(SYS_openat2, root.get(), path.c_str(), &how, sizeof how)));
}

void make_folders_within(const Fd& root, const std::string& path) {
  std::string parent = "/";
  for (const auto name : native::split(path, '/')) {
    ::mkdirat(open_within(root, parent, O_DIRECTORY).get(), std::string(name).c_str(), 0755);
    parent = join(parent, name);
  }
}

/// Creates the file if need be, and dates it so that it is not taken for one of the task's results.
void mark_furnished(const Fd& root, const std::string& path) {
  make_folders_within(root, fs::path(path).parent_path());
  const std::array<timespec, 2> times{{{native::kFurnishedTime, 0}, {native::kFurnishedTime, 0}}};
  ::futimens(open_within(root, path, O_RDONLY | O_CREAT).get(), times.data());
}

/// The image may have a link there, which is replaced.
void furnish_etc(const Fd& root, const std::string& name, const std::string& content) {
  ::unlinkat(open_within(root, "/etc", O_DIRECTORY).get(), name.c_str(), 0);
  native::write_all(open_within(root, join("/etc", name), O_WRONLY | O_CREAT).get(), content);
  mark_furnished(root, join("/etc", name));
}

/// The first entry for a name or a number is the one that counts.
void prepend_entry(const Fd& root, const std::string& name, const std::string& entry) {
  const Fd file = open_within(root, join("/etc", name), O_RDONLY);
  furnish_etc(root, name, entry + native::read_all(file.get()).value_or(""));
}

std::string home_of(const Task& task) {
  return task.uid == 0 ? "/root" : join("/home", task.user);
}

void furnish(const Fd& root, const Task& task, const std::string& working_dir) {
  for (const std::string& folder : Words{"/etc", "/tmp", home_of(task), working_dir})
    make_folders_within(root, folder);
  prepend_entry(
      root, "passwd",
      fmt::format("{}:x:{}:{}::{}:/bin/sh\n", task.user, task.uid, task.gid, home_of(task)));
  prepend_entry(root, "group", fmt::format("{}:x:{}:\n", task.group, task.gid));
  for (const std::string name : {"hosts", "resolv.conf"}) {
    if (const auto content = native::read_file(join("/etc", name)))
      furnish_etc(root, name, *content);
  }
}

// ---- The runtime's configuration ----

/// Null if the image's configuration does not have it.
Json setting_of(const Json& config, const std::string& key) {
  const Json::json_pointer place("/config/" + key);
  return config.contains(place) ? config[place] : Json();
}

Words environment_of(const Task& task, const Json& config, const DriverFiles& drivers) {
  Variables variables{{"PATH", kDefaultPath}, {"HOME", home_of(task)}};
  for (const auto& entry : setting_of(config, "Env")) {
    if (entry.is_string()) set_variable(variables, entry.get<std::string>());
  }
  for (const auto* layer : {&drivers.variables, &task.variables}) {
    for (const auto& [name, value] : *layer) variables[name] = value;
  }
  for (const auto& [name, folder] : drivers.search_folders) {
    std::string& list = variables[name];
    if (std::ranges::count(native::split(list, ':'), folder) == 0)
      list += (list.empty() ? "" : ":") + folder;
  }
  Words environment;
  for (const auto& [name, value] : variables)
    environment.push_back(fmt::format("{}={}", name, value));
  return environment;
}

Json mounts_of(const Task& task, std::vector<ImageMount> mounts) {
  Json list = Json::array();
  const auto add = [&](const std::string& type, const std::string& source,
                       const std::string& target, const Words& options) {
    list.push_back(
        {{"type", type}, {"source", source}, {"destination", target}, {"options", options}});
  };
  // Only the owner of a PID namespace may mount a new /proc.
  add("bind", "/proc", "/proc", {"rbind"});
  add("bind", join(join(task.folder, native::kImageMountPoint), "sys"), "/sys", {"rbind", "rro"});
  add("tmpfs", "tmpfs", "/dev", {"nosuid", "mode=755"});
  add("devpts", "devpts", "/dev/pts", {"nosuid", "noexec", "newinstance", "ptmxmode=0666"});
  // NCCL uses shared memory and NVLink only between processes whose /dev/shm is one file system.
  if (task.spec.shared_memory.empty()) {
    add("tmpfs", "shm", "/dev/shm", {"nosuid", "nodev", "mode=1777"});
  } else {
    add("bind", task.spec.shared_memory, "/dev/shm", {"rbind"});
  }

  // A folder before what is within it. Of two with one target, the later one counts.
  for (auto& mount : mounts)
    mount.target = (fs::path(mount.target) / "").lexically_normal().parent_path();
  std::ranges::stable_sort(mounts, {}, &ImageMount::target);
  std::erase_if(mounts, [](const ImageMount& mount) {
    return mount.optional && !native::exists(mount.source);
  });
  for (auto mount = mounts.begin(); mount != mounts.end(); ++mount) {
    if (mount + 1 != mounts.end() && mount[1].target == mount->target) continue;
    Words options{"rbind"};
    // crun takes the recursive form only for a folder.
    if (!mount->writable) options.emplace_back(native::exists(mount->source + '/') ? "rro" : "ro");
    add("bind", mount->source, mount->target, options);
  }
  return list;
}

/// A second user namespace gives the user's own ids back. There is no other but one for mounts.
Json configuration_of(const Task& task, const Words& environment, const std::string& working_dir) {
  const auto mapping = [](unsigned id) {
    return Json::array({{{"containerID", id}, {"hostID", 0}, {"size", 1}}});
  };
  Json config{{"ociVersion", "1.0.2"}};
  config["root"]["path"] = "rootfs";
  config["annotations"]["run.oci.keep_original_groups"] = "1";
  config["process"] = {{"args", task.command},
                       {"env", environment},
                       {"cwd", working_dir},
                       {"user", {{"uid", task.uid}, {"gid", task.gid}, {"umask", task.umask}}},
                       {"capabilities", Json::object()},
                       {"noNewPrivileges", true}};
  config["linux"] = {{"namespaces", Json::array({{{"type", "user"}}, {{"type", "mount"}}})},
                     {"uidMappings", mapping(task.uid)},
                     {"gidMappings", mapping(task.gid)}};
  return config;
}

Expected<> write_configuration(const Json& config) try {
  return native::replace_file(AT_FDCWD, "config.json", config.dump(), native::Sync::no);
} catch (const Json::type_error&) {
  return native::fail(
      "the command, the variables and the mounts of a task in an image must be UTF-8");
}

}  // namespace

Expected<std::vector<ImageMount>> check_mounts(const native::ImageSpec& spec) {
  std::error_code error;
  if (!spec.checkpoint_dir.empty()) fs::create_directories(spec.checkpoint_dir, error);
  if (error) return cannot("create the checkpoint folder", spec.checkpoint_dir, error.value());

  std::vector<ImageMount> mounts;
  if (spec.working_dir != "/") {
    if (::access(spec.working_dir.c_str(), X_OK) != 0)
      return cannot("enter the working folder", spec.working_dir);
    mounts.push_back({spec.working_dir, kWorkingDir, true});
  }
  for (const auto& mount : spec.mounts) {
    if (mount.optional && fs::path(mount.target).lexically_normal() == "/") continue;
    if (const auto checked = mount.optional ? Expected<>() : check_mount(mount); !checked)
      return tl::unexpected(checked.error());
    mounts.push_back(mount);
    const auto is_elsewhere = [&](const ImageMount& other) {
      return other.source != other.target && is_within(mount.target, other.target);
    };
    // A path in another mount, such as /work/out, is that one's.
    if (!mount.optional || !mount.writable || std::ranges::any_of(spec.mounts, is_elsewhere) ||
        is_elsewhere(mounts.front()))
      continue;
    const auto folder = create_writable(mount.source);
    if (!folder) return tl::unexpected(folder.error());
    mounts.back().source = mounts.back().target = *folder;
  }
  return mounts;
}

Expected<> enter_bundle(const Task& task, const std::string& image, std::vector<ImageMount> mounts,
                        const DriverFiles& drivers) {
  const Json settings =
      Json::parse(native::read_file(join(image, kConfigFile)).value_or(""), nullptr, false);
  if (!settings.is_object())
    return native::fail(fmt::format("the cached image is damaged; remove {} on the node", image));
  std::string working_dir = kWorkingDir;
  if (task.spec.working_dir == "/") {
    const Json own = setting_of(settings, "WorkingDir");
    working_dir = fs::path("/") / (own.is_string() ? own.get<std::string>() : "");
  }
  const auto root =
      enter_namespaces(task).and_then([&] { return mount_bundle(task, image); }).and_then([] {
        return native::open_file("rootfs", O_PATH);
      });
  if (!root) return tl::unexpected(root.error());
  furnish(*root, task, working_dir);

  const Words environment = environment_of(task, settings, drivers);
  Json config = configuration_of(task, environment, working_dir);
  if (const std::string& own = task.spec.working_dir;
      may_show_at_own_path(own, mounts, environment))
    mounts.insert(mounts.begin(), {own, own, true});
  mounts.insert(mounts.begin(), drivers.mounts.begin(), drivers.mounts.end());
  // The runtime would make an empty file to mount on.
  for (const auto& mount : mounts) {
    if (native::exists(mount.source) && !native::exists(mount.source + '/'))
      mark_furnished(*root, mount.target);
  }
  config["mounts"] = mounts_of(task, std::move(mounts));
  config["hooks"] = drivers.hooks;
  return write_configuration(config);
}

}  // namespace berth::image
