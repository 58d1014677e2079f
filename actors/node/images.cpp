#include "actors/node/images.hpp"

#include <sys/stat.h>

#include "client/digest.hpp"
#include "core/node/image_library.hpp"

namespace berth::actors {
namespace {

constexpr std::string_view kCopyPrefix = "image-";

std::string words_for(int error) {
  if (error == EINVAL) return "it is not a plain file";
  if (error == ENODATA) return "it is empty";
  if (error == EFBIG)
    return "it is above the limit of " + core::format_size(client::kMaxImageBytes);
  if (error == ENOSPC) return "the node has no room for a copy";
  return strerrordesc_np(error);
}

}  // namespace

Images::Images(const config::NodeConfig& config)
    : folder_(work_folder(config)),
      library_(config.image_library),
      time_limit_(config.prepare_timeout) {
  ::mkdir(folder_.c_str(), 0700);
  for (const auto& name : native::list_folder(folder_)) {
    if (name.starts_with(kCopyPrefix)) ::unlink(native::join(folder_, name).c_str());
  }
}

core::Result<std::string> Images::locate(const core::ReadImage& request) const {
  if (request.name.starts_with('/')) return request.name;
  const std::string suffix = core::image_suffix(request.plugin);
  return core::find_image(request.name, suffix, native::list_folder(library_))
      .map([&](const std::string& found) {
        if (!found.empty()) return native::join(library_, found);
        return native::join(request.working_dir,
                            request.name.ends_with(suffix) ? request.name : request.name + suffix);
      });
}

core::Result<core::Image> Images::read(const core::ReadImage& request,
                                       const native::Rights& rights) const {
  const auto path = locate(request);
  if (!path) return tl::unexpected(path.error());
  const auto file = fmt::format("{}/{}{}{}", folder_, kCopyPrefix, to_string(request.id),
                                core::image_suffix(request.plugin));
  const auto copy = native::open_file(file, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (!copy) return tl::unexpected(copy.error());
  const auto copied =
      native::copy_as_user(rights, *path, *copy, client::kMaxImageBytes, time_limit_);
  if (auto sha256 = copied ? client::sha256_of_file(file) : std::nullopt)
    return core::Image{file, std::move(*sha256)};

  ::unlink(file.c_str());
  const int error = copied ? EIO : copied.error();
  if (error == ENOENT && !request.name.starts_with('/')) {
    return core::fail(
        "the bitstream {} is not in the node's image_library ({}), and there is no {}",
        request.name, library_.empty() ? "it has none" : library_, *path);
  }
  return core::fail("cannot read the bitstream {} on the node: {}", *path, words_for(error));
}

}  // namespace berth::actors
