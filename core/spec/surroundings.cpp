#include "core/spec/surroundings.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxPathBytes = 4096;
constexpr std::size_t kMaxFileNameBytes = 255;
constexpr int kMaxMounts = 128;

bool is_text(std::string_view text) {
  return text.size() < kMaxPathBytes && text.find('\0') == text.npos;
}

bool has_long_name(std::string_view path) {
  std::size_t length = 0;
  return std::ranges::any_of(path, [&](char c) {
    length = c == '/' ? 0 : length + 1;
    return length > kMaxFileNameBytes;
  });
}

}  // namespace

bool is_inner_path(std::string_view path) {
  const std::string closed = fmt::format("/{}/", path);
  return is_text(path) &&
         std::ranges::none_of(std::array{"//", "/./", "/../"},
                              [&](const char* step) { return closed.find(step) != closed.npos; });
}

Expected<> check_variable(std::string_view entry) {
  if (!entry.starts_with('=') && entry.find('=') != entry.npos && entry.find('\0') == entry.npos)
    return {};
  return fail("the environment entry '{}' is not NAME=VALUE", printable(entry));
}

Expected<> normalize_surroundings(pb::GroupSpec& group) {
  for (const auto& entry : group.environment()) {
    if (auto checked = check_variable(entry); !checked) return checked;
  }
  if (!is_text(group.image()) || group.image().starts_with('-'))
    return fail("'{}' is not an image's name", printable(group.image().substr(0, kMaxPathBytes)));
  if (group.mounts_size() > kMaxMounts) return fail("a task has at most {} mounts", kMaxMounts);
  // In this order a mount comes after the one that it lies in.
  std::map<std::string, pb::Mount> by_target;
  for (const auto& mount : group.mounts()) {
    if (!mount.source().starts_with('/') || !is_text(mount.source()))
      return fail("the mount's source '{}' is not an absolute path", printable(mount.source()));
    if (!mount.target().starts_with('/') ||
        !is_inner_path(std::string_view(mount.target()).substr(1))) {
      return fail("the mount's target '{}' is not a plain, absolute path below /",
                  printable(mount.target()));
    }
    by_target[mount.target()] = mount;
  }
  group.clear_mounts();
  for (auto& [target, mount] : by_target) *group.add_mounts() = std::move(mount);
  return {};
}

Expected<> check_mounts_have_images(const pb::JobSpec& spec) {
  for (const auto& group : spec.groups()) {
    for (const auto& mount : group.mounts()) {
      if (!group.image().empty() || mount.source() == mount.target()) continue;
      return fail(
          "mounting {} at {} needs an image; without one, a task sees the node's files where they "
          "are",
          printable(mount.source()), printable(mount.target()));
    }
  }
  return {};
}

Expected<> check_staged_files(const google::protobuf::RepeatedPtrField<pb::StagedFile>& files) {
  if (files.size() > kMaxStagedFiles) return fail("a job stages at most {} files", kMaxStagedFiles);
  std::size_t bytes = 0;
  std::set<std::pair<std::uint32_t, std::string>> paths;
  for (const auto& file : files) {
    if (!is_inner_path(file.path()))
      return fail("'{}' is not a path inside the working folder",
                  printable(file.path().substr(0, kMaxPathBytes)));
    if (has_long_name(file.path())) {
      return fail("'{}' cannot be staged: the name of a file or folder has at most {} bytes",
                  printable(file.path()), kMaxFileNameBytes);
    }
    bytes += file.ByteSizeLong();
    if (std::cmp_greater(bytes, kMaxStagedBytes + kMiB))
      return fail("a job stages at most {}", format_size(kMaxStagedBytes));
    for (const auto group : file.groups()) {
      if (!paths.emplace(group, file.path()).second)
        return fail("two files would be staged as {}", printable(file.path()));
    }
  }
  for (const auto& [group, path] : paths) {
    const auto inner = paths.lower_bound({group, path + '/'});
    if (inner != paths.end() && inner->first == group && inner->second.starts_with(path + '/'))
      return fail("{} would be staged both as a file and as a folder", printable(path));
  }
  return {};
}

}  // namespace berth::core
