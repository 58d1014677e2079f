#include "config/job/surroundings_draft.hpp"

#include "base/text.hpp"
#include "core/spec/surroundings.hpp"

namespace berth::config {
namespace {

namespace fs = std::filesystem;

std::string plain(const fs::path& path) {
  std::string text = path.lexically_normal();
  if (text.size() > 1 && text.ends_with('/')) text.pop_back();
  return text;
}

std::string absolute_in(const fs::path& folder, std::string_view text) {
  std::error_code ignored;
  return plain(fs::absolute(folder / text, ignored));
}

/// Takes ":rw" or ":ro" off the end, and returns whether it was the first.
bool take_mode(std::string_view& text) {
  const bool writable = text.ends_with(":rw") || text.ends_with(":wr");
  if (writable || text.ends_with(":ro")) text.remove_suffix(3);
  return writable;
}

/// At the last colon. Without one, the second part is empty.
std::pair<std::string_view, std::string_view> split(std::string_view text) {
  const auto colon = text.rfind(':');
  if (colon == text.npos) return {text, {}};
  return {text.substr(0, colon), text.substr(colon + 1)};
}

}  // namespace

std::optional<std::string_view> path_in_image(std::string_view text) {
  for (const std::string_view transport : {"docker-archive:", "oci-archive:", "oci:"}) {
    if (text.starts_with(transport)) return text.substr(transport.size());
  }
  return text.starts_with('/') || text.starts_with('.') ? std::optional(text) : std::nullopt;
}

std::string resolve_image(const std::string& text, const fs::path& folder) {
  if (const auto path = path_in_image(text))
    return text.substr(0, text.size() - path->size()) + absolute_in(folder, *path);
  std::error_code ignored;
  const bool is_archive =
      text.find(".t") != text.npos && fs::is_regular_file(folder / text, ignored);
  return is_archive ? absolute_in(folder, text) : text;
}

Expected<> SurroundingsDraft::add_mount(std::string_view text, const fs::path& folder) {
  const std::string whole = printable(text);
  pb::Mount mount;
  mount.set_writable(take_mode(text));
  const auto [source, target] = split(text);
  if (source.empty() || (!target.empty() && !target.starts_with('/'))) {
    return fail("'{}' is not SOURCE[:TARGET][:rw], with an absolute TARGET", whole);
  }
  mount.set_source(absolute_in(folder, source));
  mount.set_target(target.empty() ? mount.source() : plain(target));
  mounts.push_back(std::move(mount));
  return {};
}

Expected<> SurroundingsDraft::add_file(std::string_view text, const fs::path& folder) {
  const auto [source, name] = split(text);
  pb::Staging staging;
  staging.set_source(absolute_in(folder, source));
  // "." stands for the source's own name, as in Submarine.
  staging.set_target(name.empty() || plain(name) == "."
                         ? fs::path(staging.source()).filename().string()
                         : plain(name));
  if (source.empty() || !core::is_inner_path(staging.target())) {
    return fail("'{}' is not FILE[:NAME], with a NAME inside the working folder", printable(text));
  }
  files.push_back(std::move(staging));
  return {};
}

Expected<> SurroundingsDraft::add_localization(std::string_view text, const fs::path& folder) {
  constexpr std::string_view kLocal = "file://";
  if (text.starts_with(kLocal)) text.remove_prefix(kLocal.size());
  if (const auto scheme = text.find("://"); scheme != text.npos) {
    unsupported.push_back({fmt::format("the localization {} cannot be honoured: Berth fetches "
                                       "nothing from {}://; copy it to a file, and name that",
                                       text, text.substr(0, scheme)),
                           true});
    return {};
  }
  std::string_view paths = text;
  take_mode(paths);
  return split(paths).second.starts_with('/') ? add_mount(text, folder) : add_file(paths, folder);
}

Expected<> SurroundingsDraft::set_variable(const std::string& name, const std::string& value) {
  if (name.empty() || name.find('=') != std::string::npos)
    return fail("'{}' is not a variable's name", printable(name));
  variables[name] = value;
  return {};
}

void SurroundingsDraft::apply_to(pb::GroupSpec& group) const {
  if (!image.empty()) group.set_image(image);
  group.mutable_mounts()->Add(mounts.begin(), mounts.end());
  group.mutable_files()->Add(files.begin(), files.end());
}

}  // namespace berth::config
