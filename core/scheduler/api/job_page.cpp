#include "core/scheduler/api/job_page.hpp"

#include <algorithm>
#include <limits>
#include <sstream>

#include "base/text.hpp"
#include "core/model/settings.hpp"
#include "core/scheduler/api/privacy.hpp"

namespace berth::core {
namespace {

constexpr std::uint32_t kMaxJobsPerPage = 200;
constexpr std::size_t kMaxSearchWords = 16;
constexpr std::size_t kMaxSearchedBytes = 1024;

}  // namespace

pb::JobView view_of(const pb::JobRecord& record, const pb::JobStatus& status, bool environment) {
  pb::JobView view;
  *view.mutable_user() = record.user();
  *view.mutable_spec() = record.spec();
  *view.mutable_status() = status;
  // Readers go through both lists together, also for a record that is damaged.
  while (view.status().groups_size() < view.spec().groups_size())
    view.mutable_status()->add_groups();
  view.set_submitted_at(record.submitted_at());
  view.set_environment_shown(environment);
  view.set_outline_only(record.outline_only());
  if (environment) return view;
  view.mutable_spec()->clear_environment();
  view.mutable_spec()->clear_inherited();
  for (auto& group : *view.mutable_spec()->mutable_groups()) group.clear_environment();
  return view;
}

void fit_to(const Caller& caller, pb::JobView& view) {
  if (!may_control(caller, view.user())) {
    keep_public(view);
    view.set_details_hidden(true);
  }
  view.set_own(same_user(user_of(caller), view.user()));
}

JobPage::JobPage(const Query& query, pb::JobList& page)
    : request_(query.request.list_jobs()), caller_(query.caller), page_(page) {
  std::istringstream words(to_lower(request_.search()));
  for (std::string word; words_.size() < kMaxSearchWords && words >> word;) words_.push_back(word);
}

bool JobPage::matches(const pb::JobRecord& record, const pb::JobStatus& status) const {
  const pb::JobSpec& spec = record.spec();
  const std::string_view queue =
      spec.queue().empty() ? std::string_view(kDefaultQueue) : spec.queue();
  if ((!request_.name().empty() && request_.name() != spec.name()) ||
      (request_.own() && !same_user(user_of(caller_), record.user())) ||
      (!request_.queue().empty() && request_.queue() != queue) ||
      (!request_.states().empty() && std::ranges::count(request_.states(), status.state()) == 0))
    return false;
  if (words_.empty()) return true;
  std::string text = spec.name() + ' ' + label_of(record.user()) + ' ' + std::string(queue);
  // A search would otherwise spell out another's command.
  const bool with_commands = may_control(caller_, record.user());
  for (const auto& group : spec.groups()) {
    if (!with_commands) break;
    for (const auto& word : group.command()) {
      if (text.size() < kMaxSearchedBytes) text.append(" ").append(word, 0, kMaxSearchedBytes);
    }
  }
  text = to_lower(text);
  return std::ranges::all_of(words_, [&](const std::string& word) {
    return text.find(word) != std::string::npos || word == std::to_string(record.id());
  });
}

pb::JobStatus* JobPage::offer(const pb::JobRecord& record, const pb::JobStatus& status) {
  const bool tired = request_.max_examined() != 0 && ++examined_ > request_.max_examined();
  if (!tired && !matches(record, status)) return nullptr;
  if (tired || bytes_ >= kMaxPageBytes ||
      std::cmp_greater_equal(page_.jobs_size(), std::min(request_.limit(), kMaxJobsPerPage))) {
    page_.set_more(true);
    page_.set_next_before(record.id() + 1);
    return nullptr;
  }
  auto& added = *page_.add_jobs() = view_of(record, status, false);
  fit_to(caller_, added);
  bytes_ += added.ByteSizeLong();
  return added.mutable_status();
}

JobId listing_bound(const pb::ListJobs& request) {
  return JobId{request.before() == 0 ? std::numeric_limits<std::uint64_t>::max()
                                     : request.before()};
}

}  // namespace berth::core
