#include "host/bitstreams.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "core/node/bitstream_library.hpp"
#include "net/digest.hpp"

namespace berth::host {
namespace {

constexpr std::string_view kCopyPrefix = "image-";

/// A user's bitstream must not take the room that the node's store needs.
std::int64_t room_for_copy(const std::string& folder) {
  constexpr std::int64_t kReserve = 64 * kMiB;
  std::error_code ignored;
  const std::uintmax_t free = std::filesystem::space(folder, ignored).available;
  return static_cast<std::int64_t>(
             std::min<std::uintmax_t>(free, net::kMaxBitstreamBytes + kReserve)) -
         kReserve;
}

std::string words_for(int error) {
  if (error == EINVAL) return "it is not a plain file";
  if (error == ENODATA) return "it is empty";
  if (error == EFBIG) return "it is above the limit of " + format_size(net::kMaxBitstreamBytes);
  if (error == ENOSPC) return "the node has no room for a copy";
  return strerrordesc_np(error);
}

}  // namespace

Bitstreams::Bitstreams(const config::NodeConfig& config)
    : folder_(work_folder(config)),
      library_(config.bitstream_library),
      time_limit_(config.prepare_timeout) {
  ::mkdir(folder_.c_str(), 0700);
  for (const auto& name : native::list_folder(folder_)) {
    if (name.starts_with(kCopyPrefix)) ::unlink(native::join(folder_, name).c_str());
  }
}

Expected<std::string> Bitstreams::locate(const core::ReadBitstream& request) const {
  if (request.name.starts_with('/')) return request.name;
  const std::string suffix = core::bitstream_suffix(request.plugin);
  return core::find_bitstream(request.name, suffix, native::list_folder(library_))
      .map([&](const std::string& found) {
        if (!found.empty()) return native::join(library_, found);
        return native::join(request.working_dir,
                            request.name.ends_with(suffix) ? request.name : request.name + suffix);
      });
}

Expected<core::Bitstream> Bitstreams::read(const core::ReadBitstream& request,
                                           const native::Rights& rights) const {
  const auto path = locate(request);
  if (!path) return tl::unexpected(path.error());
  const auto file = fmt::format("{}/{}{}{}", folder_, kCopyPrefix, to_string(request.id),
                                core::bitstream_suffix(request.plugin));
  const auto copy = native::open_file(file, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (!copy) return tl::unexpected(copy.error());
  const std::int64_t limit = room_for_copy(folder_);
  const auto copy_from = [&](const std::string& source) {
    return native::copy_as_user(rights, source, *copy, limit, time_limit_)
        .map_error([&](int error) {
          return error == EFBIG && limit < net::kMaxBitstreamBytes ? ENOSPC : error;
        });
  };
  auto copied = copy_from(*path);
  // For cards that take any file, an id in the job's folder may leave out either vendor's suffix.
  const bool any_suffix =
      !request.name.starts_with('/') && core::bitstream_suffix(request.plugin).empty();
  for (const char* suffix : {".aocx", ".xclbin"}) {
    if (any_suffix && !copied && copied.error() == ENOENT) copied = copy_from(*path + suffix);
  }
  if (auto sha256 = copied ? net::sha256_of_file(file) : std::nullopt)
    return core::Bitstream{file, std::move(*sha256)};

  ::unlink(file.c_str());
  const int error = copied ? EIO : copied.error();
  if (error == ENOENT && !request.name.starts_with('/')) {
    return fail("the bitstream {} is not in the node's image_library ({}), and there is no {}",
                request.name, library_.empty() ? "it has none" : library_, *path);
  }
  return fail("cannot read the bitstream {} on the node: {}", *path, words_for(error));
}

}  // namespace berth::host
