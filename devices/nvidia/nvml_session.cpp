#include "devices/nvidia/nvml_session.hpp"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/amounts.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices::nvml {
namespace {

constexpr const char* kHangs = "a call into NVML hangs";

ino_t inode_of(const std::string& file) {
  struct stat info {};
  return ::stat(file.c_str(), &info) == 0 ? info.st_ino : 0;
}

}  // namespace

Expected<> Session::load(const std::string& file) {
  if (api_) return {};
  void* library = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return fail("{}", ::dlerror());
  api_ = std::make_shared<const Api>(Api{library});
  if (link_map* map = nullptr; ::dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0)
    file_ = map->l_name;
  inode_ = inode_of(file_);
  return {};
}

bool Session::is_outdated() const {
  return api_ && inode_of(file_) != inode_;
}

Expected<> Session::open(Attach attach) {
  if (open_) return {};
  const Status status =
      attach == Attach::all_cards ? api_->init() : api_->init_with_flags(kAttachNoCard);
  if (status != kSuccess) return tl::unexpected(describe(status));
  open_ = true;
  events_.open(*api_);
  return {};
}

bool Session::close() {
  if (!open_) return true;
  {
    const std::scoped_lock guard(listing_mutex_);
    listing_ = {};
  }
  if (!calls_.await_all(deadline_in(hung_ ? Duration(0) : kMemoryPatience))) return false;
  events_.close();
  api_->shutdown();
  open_ = false;
  return true;
}

Listing Session::read_cards(std::span<const pb::FoundDevice> roster, Deadline deadline) {
  std::vector<std::future<Listing>> calls(roster.size());
  for (std::uint32_t index = 0; index < roster.size(); ++index) {
    if (roster[index].let_go()) continue;
    calls[index] = calls_.start(fmt::format("card {}", index),
                                [api = api_, index, bus_id = roster[index].bus_id()] {
                                  return read_card(*api, index, bus_id);
                                });
  }
  Listing all;
  troubled_ = events_.take_trouble();
  hung_ = false;
  for (std::uint32_t index = 0; index < roster.size(); ++index) {
    if (roster[index].let_go()) {
      nvidia::append({{roster[index]}}, all.survey);
      continue;
    }
    auto one = result_by(deadline, calls[index]);
    if (!one) {
      hung_ = true;
      one = Listing{nvidia::silent_card(index, roster[index].bus_id(), kHangs)};
    }
    troubled_ = troubled_ || one->handles.empty();
    nvidia::append(std::move(one->survey), all.survey);
    all.handles.merge(one->handles);
  }
  return all;
}

Expected<nvidia::Survey> Session::survey(const pb::Discover& request,
                                         std::span<const pb::FoundDevice> roster) {
  std::vector<pb::FoundDevice> counted;
  if (roster.empty()) {
    const auto count = count_cards(*api_);
    if (!count) {
      close();
      return tl::unexpected(count.error());
    }
    roster = counted = nvidia::roster_of(*count, request);
  }
  Listing all = read_cards(roster, deadline_in(time_limit_of(request)));
  {
    const std::scoped_lock guard(listing_mutex_);
    listing_ = std::move(all);
  }
  watch_cards();
  return listing_.survey;
}

void Session::watch_cards() {
  for (const auto& card : listing_.survey.cards) {
    const auto handle = listing_.handles.find(card.id());
    if (handle == listing_.handles.end() || !nvidia::has_uuid(card)) continue;
    if (const Status status = events_.watch(card.id(), handle->second); status != kSuccess) {
      listing_.survey.warnings.push_back(
          fmt::format("faults of {} cannot be watched for: {}", card.id(), describe(status)));
    }
  }
}

bool Session::reaches(const pb::DeviceWork& work) const {
  const std::scoped_lock guard(listing_mutex_);
  return listing_.handles.contains(work.device().id());
}

template <class Result>
Expected<Result> Session::ask(const std::string& name, const std::string& device,
                              std::function<Expected<Result>(const Api&, Handle)> query) const {
  std::unique_lock guard(listing_mutex_);
  const auto found = listing_.handles.find(device);
  if (found == listing_.handles.end()) return fail("NVML does not have the card open");
  auto call = calls_.start(
      name + ' ' + device,
      [api = api_, handle = found->second, run = std::move(query)] { return run(*api, handle); });
  guard.unlock();
  return result_by(deadline_in(kMemoryPatience), call).value_or(fail("{}", kHangs));
}

Expected<MemoryByProcess> Session::memory_by_process(const pb::DeviceWork& work) const {
  return ask<MemoryByProcess>("processes", work.device().id(), read_memory_by_process);
}

Expected<> Session::limit_memory(const pb::DeviceWork& work) const {
  return ask<void>(work.cgroup(), work.device().id(), [work](const Api& api, Handle handle) {
    return set_memory_limit(api, handle, work.cgroup(),
                            static_cast<std::uint64_t>(work.memory_limit_bytes()));
  });
}

}  // namespace berth::devices::nvml
