#include "devices/nvidia/nvml_session.hpp"

#include <algorithm>
#include <thread>

namespace berth::devices::nvml {
namespace {

/// Closing has to wait this long for the watching thread.
constexpr unsigned kWaitMs = 500;
/// A wait may end early, which must not make a busy loop.
constexpr std::chrono::milliseconds kPauseAfterWait(10);
constexpr int kMaxEventsAtClose = 1000;

/// Empty for what leaves the card in service.
std::string fault_in(const Event& event) {
  if ((event.type & kXidEvent) != 0) return nvidia::describe_xid(event.data);
  return (event.type & kDoubleBitEccEvent) != 0 ? "double-bit ECC error" : "";
}

}  // namespace

Expected<> Session::load(const std::string& file) {
  if (api_) return {};
  void* library = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return fail("{}", ::dlerror());
  api_ = std::make_unique<const Api>(Api{library});
  return {};
}

Expected<> Session::open() {
  if (open_) return {};
  if (const Status status = api_->init(); status != kSuccess)
    return tl::unexpected(describe(status));
  open_ = true;
  const std::scoped_lock guard(waiting_);
  if (api_->create_events(&events_) != kSuccess) events_ = nullptr;
  return {};
}

void Session::close() {
  if (!std::exchange(open_, false)) return;
  closing_ = true;
  const std::scoped_lock guard(waiting_);
  closing_ = false;
  if (events_ != nullptr) {
    bool is_news = false;
    int taken = 0;
    while (++taken < kMaxEventsAtClose && take_event(0, is_news) == kSuccess) continue;
    api_->free_events(std::exchange(events_, nullptr));
  }
  api_->shutdown();
  listing_ = {};
  const std::scoped_lock notes(noting_);
  watched_.clear();
}

Expected<nvidia::Survey> Session::survey() {
  auto listing = open().and_then([&] { return list_cards(*api_); });
  troubled_ = !listing || std::ranges::count(listing->handles, nullptr) > 0;
  if (!listing) {
    close();
    return tl::unexpected(listing.error());
  }
  listing_ = std::move(*listing);
  register_cards();
  return listing_.survey;
}

void Session::register_cards() {
  const std::scoped_lock guard(noting_);
  for (const auto& card : listing_.survey.cards) {
    Handle handle = listing_.handles[card.index()];
    if (handle == nullptr || !nvidia::has_uuid(card)) continue;
    if (const auto known = watched_.find(handle);
        known != watched_.end() && known->second == card.id()) {
      continue;
    }
    std::uint64_t supported = 0;
    if (api_->supported_events(handle, &supported) != kSuccess) supported = kXidEvent;
    const std::uint64_t wanted = supported & (kXidEvent | kDoubleBitEccEvent);
    const Status status = events_ == nullptr || wanted == 0
                              ? kNotSupported
                              : api_->register_events(handle, wanted, events_);
    if (status == kSuccess) {
      watched_[handle] = card.id();
      continue;
    }
    if (status == kUnknownError) troubled_ = true;  // The set may be spoilt.
    listing_.survey.warnings.push_back(
        fmt::format("faults of {} cannot be watched for: {}", card.id(), describe(status)));
  }
}

nvidia::Wiring Session::wiring() const {
  return read_wiring(*api_, listing_);
}

Status Session::take_event(unsigned patience_ms, bool& is_news) {
  Event event{.gpu_instance = nvidia::kEveryInstance, .compute_instance = nvidia::kEveryInstance};
  const Status status = api_->wait(events_, &event, patience_ms);
  if (status != kSuccess || fault_in(event).empty()) return status;
  const std::scoped_lock guard(noting_);
  const auto card = watched_.find(event.device);
  if (card == watched_.end()) return status;
  // Of a burst, the first tells the cause.
  is_news = std::ranges::none_of(faults_, [&](const nvidia::Fault& fault) {
    return fault.card == card->second && fault.gpu_instance == event.gpu_instance &&
           fault.compute_instance == event.compute_instance;
  });
  if (is_news)
    faults_.push_back({card->second, event.gpu_instance, event.compute_instance, fault_in(event)});
  return status;
}

bool Session::watch() {
  while (!closing_) {
    std::unique_lock guard(waiting_);
    if (events_ == nullptr) return false;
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

void Session::report_faults(nvidia::Survey& survey) {
  const std::scoped_lock guard(noting_);
  std::erase_if(faults_,
                [&](const nvidia::Fault& fault) { return nvidia::apply_fault(fault, survey); });
}

}  // namespace berth::devices::nvml
