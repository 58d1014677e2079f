#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdlib>

#include "core/spec/tensorboard.hpp"

namespace berth::config {

/// Gives the job's TensorBoard, if it has one, a path of 128 random bits.
inline void renew_tensorboard_secret(pb::JobSpec& spec) {
  std::array<unsigned char, 16> bytes{};
  ::arc4random_buf(bytes.data(), bytes.size());
  core::set_tensorboard_secret(spec, fmt::format("{:02x}", fmt::join(bytes, "")));
}

}  // namespace berth::config
