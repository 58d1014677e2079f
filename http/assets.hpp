#pragma once

#include <span>
#include <string_view>

namespace berth::http {

struct Asset {
  std::string_view path;  ///< It is relative to http/, such as "assets/index.html".
  std::string_view content;
};

/// Returns the files in assets/, and openapi.yaml.
std::span<const Asset> built_in_files();

}  // namespace berth::http
