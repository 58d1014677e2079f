#include "actors/gateway/revocations.hpp"

#include <spdlog/spdlog.h>

#include <sstream>

#include "native/sys/files.hpp"

namespace berth::actors {
namespace {

std::set<std::string> serials_in(const std::string& text) {
  std::set<std::string> serials;
  std::istringstream lines(text);
  for (std::string serial, rest; lines >> serial; std::getline(lines, rest)) serials.insert(serial);
  return serials;
}

}  // namespace

Revocations::Revocations(RevocationFiles files)
    : files_(std::move(files)), serials_(serials_in(native::read_file(files_.kept).value_or(""))) {}

bool Revocations::reread() {
  if (auto text = native::read_file(files_.list); text != last_read_) {
    last_read_ = std::move(text);
    if (!last_read_)
      spdlog::error("{}; what was revoked stays revoked", last_read_.error().message);
    for (const auto& serial : serials_in(last_read_.value_or(""))) {
      if (serials_.insert(serial).second) unkept_ += serial + '\n';
    }
  }
  keep_new_ones();
  return std::exchange(reported_, serials_.size()) != serials_.size();
}

/// What a full disk refuses is tried again at the next call, on a line of its own.
void Revocations::keep_new_ones() {
  if (unkept_.empty()) return;
  const auto file = native::open_file(files_.kept, O_WRONLY | O_CREAT | O_APPEND | O_SYNC, 0600);
  if (file && native::write_all(file->get(), '\n' + unkept_)) unkept_.clear();
}

}  // namespace berth::actors
