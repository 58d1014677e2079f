#include "native/images/image_task.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "native/images/versions.hpp"
#include "native/sys/fields.hpp"

namespace berth::native {
namespace {

constexpr std::string_view kSpecKind = "berth-image";
constexpr std::string_view kMountKind = "mount";
constexpr std::string_view kDeviceKind = "device";
constexpr std::size_t kMaxStatusText = 2000;
constexpr std::size_t kMaxStatusBytes = 8192;

/// In the order of ImageStatus::Stage.
constexpr std::array<std::string_view, 3> kStages{"note", "running", "failed"};

/// Settings, each with the value at which it keeps users from having user namespaces.
constexpr std::array<std::pair<std::string_view, char>, 3> kObstacles{
    {{"user/max_user_namespaces", '0'},
     {"kernel/unprivileged_userns_clone", '0'},
     {"kernel/apparmor_restrict_unprivileged_userns", '1'}}};

}  // namespace

bool is_digest(std::string_view text) {
  constexpr std::string_view kPrefix = "sha256:";
  constexpr std::size_t kDigits = 64;
  return text.starts_with(kPrefix) && text.size() == kPrefix.size() + kDigits &&
         text.find_first_not_of("0123456789abcdef", kPrefix.size()) == std::string_view::npos;
}

std::string format(const ImageSpec& spec) {
  Fields fields;
  fields.add("image", spec.image).add("digest", spec.digest);
  fields.add("cache", spec.cache).add("tool_path", spec.tool_path);
  fields.add("working_dir", spec.working_dir).add("checkpoint_dir", spec.checkpoint_dir);
  fields.add("shared_memory", spec.shared_memory);
  for (const auto& mount : spec.mounts) {
    Fields one;
    one.add("source", mount.source).add("target", mount.target);
    one.add("writable", mount.writable ? 1 : 0).add("optional", mount.optional ? 1 : 0);
    fields.add(kMountKind, one.format(kMountKind));
  }
  for (const auto& device : spec.devices) {
    Fields one;
    one.add("id", device.id).add("plugin", device.plugin);
    one.add_all("path", device.paths).add_all("shared_path", device.shared_paths);
    fields.add(kDeviceKind, one.format(kDeviceKind));
  }
  return fields.add_all("cdi_dir", spec.cdi_dirs).format(kSpecKind);
}

std::optional<ImageSpec> parse_image_spec(std::string_view text) {
  const auto fields = Fields::parse(kSpecKind, text);
  if (!fields) return std::nullopt;
  ImageSpec spec{.image = fields->text("image"),
                 .digest = fields->text("digest"),
                 .cache = fields->text("cache"),
                 .tool_path = fields->text("tool_path"),
                 .working_dir = fields->text("working_dir"),
                 .checkpoint_dir = fields->text("checkpoint_dir"),
                 .cdi_dirs = fields->all("cdi_dir"),
                 .shared_memory = fields->text("shared_memory")};
  for (const auto& entry : fields->all(kMountKind)) {
    const auto one = Fields::parse(kMountKind, entry);
    if (!one) return std::nullopt;
    spec.mounts.push_back({one->text("source"), one->text("target"), one->number<bool>("writable"),
                           one->number<bool>("optional")});
  }
  for (const auto& entry : fields->all(kDeviceKind)) {
    const auto one = Fields::parse(kDeviceKind, entry);
    if (!one) return std::nullopt;
    spec.devices.push_back(
        {one->text("id"), one->text("plugin"), one->all("path"), one->all("shared_path")});
  }
  return spec;
}

std::string format(const ImageStatus& status) {
  std::string text = status.text.substr(0, kMaxStatusText);
  std::ranges::replace(text, '\n', ' ');
  return (status.digest.empty() ? "" : fmt::format("digest {}\n", status.digest)) +
         fmt::format("{}{}{}\n", kStages.at(static_cast<std::size_t>(status.stage)),
                     text.empty() ? "" : " ", text);
}

std::optional<ImageStatus> read_image_status(const std::string& path) {
  // O_NONBLOCK also keeps a lease of the file's owner from holding up the reader.
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  struct stat info {};
  if (!file || ::fstat(file->get(), &info) != 0 || !S_ISREG(info.st_mode)) return std::nullopt;
  const std::string text = read_all(file->get(), kMaxStatusBytes).value_or("");
  ImageStatus status;
  for (const auto line : split(std::string_view(text).substr(0, text.rfind('\n') + 1), '\n')) {
    const auto word = line.substr(0, line.find(' '));
    if (word == "digest" && is_digest(line.substr(std::min(word.size() + 1, line.size()))))
      status.digest = line.substr(word.size() + 1);
    const auto* stage = std::ranges::find(kStages, word);
    if (stage == kStages.end()) continue;
    status.stage = static_cast<ImageStatus::Stage>(stage - kStages.begin());
    status.text = line.substr(std::min(word.size() + 1, line.size()), kMaxStatusText);
  }
  return status;
}

std::string find_program(const std::string& name, std::string_view folders) {
  for (const auto folder : split(folders, ':')) {
    std::string path = join(std::string(folder), name);
    if (::access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

Expected<> check_image_support(std::string_view tool_path) {
  std::vector<std::string> missing;
  for (const char* tool : {"crun", "skopeo", "umoci"}) {
    if (find_program(tool, tool_path).empty()) missing.emplace_back(tool);
  }
  if (!missing.empty()) {
    return fail(fmt::format("the node lacks {}; install {} there", fmt::join(missing, ", "),
                            missing.size() == 1 ? "that package" : "those packages"));
  }
  if (!exists("/proc/self/ns/user")) return fail("the node's kernel has no user namespaces");
  for (const auto& [setting, value] : kObstacles) {
    const std::string path = join("/proc/sys", setting);
    if (read_file(path).value_or("").starts_with(value))
      return fail(fmt::format("the node allows no user namespaces: {} is {}", path, value));
  }
  return check_kernel_for_images().and_then(
      [&] { return check_crun(find_program("crun", tool_path)); });
}

}  // namespace berth::native
