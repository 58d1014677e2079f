#include "devices/nvidia/nvml_events.hpp"

#include <algorithm>
#include <thread>

namespace berth::devices::nvml {
namespace {

/// Closing has to wait this long for the waiting thread.
constexpr unsigned kWaitMs = 500;
/// A wait may end early, which must not make a busy loop.
constexpr std::chrono::milliseconds kPauseAfterWait(10);
constexpr int kMaxEventsAtClose = 1000;

std::optional<nvidia::Harm> harm_of(const Event& event) {
  if ((event.type & kXidEvent) != 0) return nvidia::harm_of_xid(event.data);
  if ((event.type & kDoubleBitEccEvent) != 0) return nvidia::harm_of_double_bit_error();
  return std::nullopt;
}

}  // namespace

void Events::open(const Api& api) {
  const std::scoped_lock guard(waiting_);
  api_ = &api;
  if (api.create_events(&set_) != kSuccess) set_ = nullptr;
}

void Events::close() {
  closing_ = true;
  const std::scoped_lock guard(waiting_);
  closing_ = false;
  if (set_ == nullptr) return;
  bool is_news = false;
  int taken = 0;
  while (++taken < kMaxEventsAtClose && take_event(0, is_news) == kSuccess) continue;
  api_->free_events(std::exchange(set_, nullptr));
  const std::scoped_lock notes(noting_);
  watched_.clear();
}

Status Events::watch(const std::string& card, Handle handle) {
  const std::scoped_lock guard(noting_);
  if (const auto known = watched_.find(handle); known != watched_.end() && known->second == card)
    return kSuccess;
  std::uint64_t supported = 0;
  if (api_->supported_events(handle, &supported) != kSuccess) supported = kXidEvent;
  const std::uint64_t wanted = supported & (kXidEvent | kDoubleBitEccEvent);
  const Status status =
      set_ == nullptr || wanted == 0 ? kNotSupported : api_->register_events(handle, wanted, set_);
  if (status == kSuccess) watched_[handle] = card;
  if (status == kUnknownError) troubled_ = true;  // The set may be spoilt.
  return status;
}

Status Events::take_event(unsigned patience_ms, bool& is_news) {
  Event event{.gpu_instance = nvidia::kEveryInstance, .compute_instance = nvidia::kEveryInstance};
  const Status status = api_->wait(set_, &event, patience_ms);
  if (status != kSuccess) return status;
  is_news = (event.type & kXidEvent) != 0 && event.data == nvidia::kRecoveryChangedXid;
  auto harm = harm_of(event);
  const std::scoped_lock guard(noting_);
  const auto card = watched_.find(event.device);
  if (!harm || card == watched_.end()) return status;
  const bool lasts = harm->lasts;
  // Of a burst, the first tells the cause, unless a later one is worse.
  is_news = std::ranges::none_of(faults_, [&](const nvidia::Fault& fault) {
    return fault.card == card->second && fault.gpu_instance == event.gpu_instance &&
           fault.compute_instance == event.compute_instance && (fault.harm.lasts || !lasts);
  });
  if (is_news)
    faults_.push_back({card->second, event.gpu_instance, event.compute_instance, std::move(*harm)});
  return status;
}

bool Events::wait() {
  while (!closing_) {
    std::unique_lock guard(waiting_);
    if (set_ == nullptr) return false;
    bool is_news = false;
    const Status status = take_event(kWaitMs, is_news);
    guard.unlock();
    if (is_news) return true;
    if (status == kTimeout) {
      std::this_thread::sleep_for(kPauseAfterWait);
    } else if (status != kSuccess) {
      if (status != kFunctionNotFound) troubled_ = true;
      return false;
    }
  }
  return false;
}

void Events::report_faults(nvidia::Survey& survey) {
  const std::scoped_lock guard(noting_);
  std::erase_if(faults_,
                [&](const nvidia::Fault& fault) { return nvidia::apply_fault(fault, survey); });
}

}  // namespace berth::devices::nvml
