// Two tasks have half a card each. One stays within its share, and the other keeps allocating.

#include <algorithm>

#include "base/amounts.hpp"
#include "tools/berth/doctor/burn_in/test_bed.hpp"

namespace berth::tools::doctor {
namespace {

constexpr const char* kCheck = "share limit";
/// The watch needs two samples, a second apart, and gives two seconds of grace.
constexpr std::chrono::seconds kTimeToStop(20);
/// In percent of the card. Together they leave room, so the card itself refuses neither.
constexpr std::int64_t kModest = 15;
constexpr std::int64_t kGreedy = 65;

Finding skipped(const std::string& why, std::string remedy) {
  return {kCheck, Status::skipped, "no share was tried: " + why, std::move(remedy)};
}

Finding failed(std::string text) {
  return {kCheck, Status::failure, std::move(text),
          "see what 'berth devices' and the node's log say of the limit; until it holds, give out "
          "whole cards only"};
}

bool is_limited(const pb::Device* card) {
  return !card->whole_only() && card->memory_mib() > 0 &&
         (card->memory_limit() == pb::MEMORY_LIMIT_WATCHED ||
          card->memory_limit() == pb::MEMORY_LIMIT_DRIVER);
}

std::int64_t percent_of(const pb::Device& card, std::int64_t percent) {
  return card.memory_mib() * (std::int64_t{1} << 20) * percent / 100;
}

Trial start_half(const TestBed& bed, const pb::Device& card, std::int64_t percent) {
  Trial::Job job = bed.probing({.cuda = true, .bytes = percent_of(card, percent)}, 1);
  job.amount = "0.5";
  if (!card.model().empty()) job.settings["gpu_model"] = card.model();
  return bed.start(job);
}

/// Says how the greedy task was held back.
Expected<std::string> try_greed(const TestBed& bed, const pb::Device& card) {
  Trial greedy = start_half(bed, card, kGreedy);
  const auto tasks = bed.results_of(greedy);
  const ProbeReport report = tasks ? tasks->front().report : ProbeReport();
  if (!report.cuda_error.empty()) return fail("{}", report.cuda_error);
  const std::string share = format_size(percent_of(card, 50));
  if (tasks && report.bytes <= percent_of(card, 50))
    return fmt::format("the driver refused a task more than {} of its {}",
                       format_size(report.bytes), share);
  const auto end = greedy.await_end(tasks ? kTimeToStop : std::chrono::seconds(0));
  if (end && end->end().cause() == pb::End::OUT_OF_MEMORY)
    return fmt::format("a task was stopped ({})", end->reason());
  if (!tasks) return tl::unexpected(tasks.error());
  return fail("a task with half of {} took {} of its {}, and {}", tasks->front().device->id(),
              format_size(report.bytes), share,
              end ? "ended with " + end->reason()
                  : fmt::format("still ran after {} s", kTimeToStop.count()));
}

}  // namespace

Finding check_share(const TestBed& bed) {
  const Devices gpus = bed.free_devices("gpu");
  if (gpus.empty() || !are_nvidias(gpus))
    return skipped("no card of NVIDIA's is free", "run this on an idle node with such cards");
  const auto limited = std::ranges::find_if(gpus, is_limited);
  if (limited == gpus.end()) {
    const pb::Device& card = *gpus.front();
    return skipped(card.whole_only()
                       ? "the cards are given out only whole"
                       : "shares have no limit on this node: " + card.memory_limit_reason(),
                   "'berth devices' shows the limit that is in force on each card");
  }
  const pb::Device& card = **limited;
  Trial modest = start_half(bed, card, kModest);
  const auto tasks = bed.results_of(modest);
  if (!tasks) return not_tried(kCheck, tasks.error());
  const ProbeReport& report = tasks->front().report;
  if (!report.no_cuda.empty())
    return skipped(report.no_cuda, "install the driver's libcuda.so.1 where jobs find it");
  if (!report.cuda_error.empty()) return failed(report.cuda_error);
  if (report.bytes < percent_of(card, kModest)) {
    return failed(fmt::format("a task with half of {} got only {}", tasks->front().device->id(),
                              format_size(report.bytes)));
  }
  const auto held_back = try_greed(bed, card);
  if (!held_back) return failed(held_back.error().message);
  if (const auto end = modest.await_end({}))
    return failed("the task that kept to its share has ended too: " + end->reason());
  return {kCheck, Status::ok, *held_back + ", and the one that kept to its half ran on"};
}

}  // namespace berth::tools::doctor
