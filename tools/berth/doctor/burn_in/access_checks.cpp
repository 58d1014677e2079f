// Which cards a task opens, which one CUDA gives it, and whether it reaches those of its gang.

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "tools/berth/doctor/burn_in/test_bed.hpp"

namespace berth::tools::doctor {
namespace {

using Faults = std::vector<std::string>;
using Tasks = std::vector<Probed>;

constexpr std::size_t kMaxFaultsShown = 4;
constexpr const char* kMendRules =
    "the node has to run as root with 'isolation: required', and the user needs the rights to the "
    "device files; 'sudo berth doctor' tells more";
constexpr const char* kGetCuda =
    "this check needs NVIDIA's cards, and the driver's libcuda.so.1 where jobs find it";

Finding judge(const std::string& check, Faults faults, std::string if_none, std::string remedy) {
  if (faults.empty()) return {check, Status::ok, std::move(if_none)};
  if (faults.size() > kMaxFaultsShown + 1) {
    faults[kMaxFaultsShown] = fmt::format("and {} more", faults.size() - kMaxFaultsShown);
    faults.resize(kMaxFaultsShown + 1);
  }
  return {check, Status::failure, fmt::to_string(fmt::join(faults, "; ")), std::move(remedy)};
}

void append(Faults more, Faults& faults) {
  std::ranges::move(more, std::back_inserter(faults));
}

/// The tasks hold their devices at the same time, so each of the free ones is tried.
Finding check_isolation(const TestBed& bed, const std::string& kind, Tasks& tasks) {
  const Devices devices = bed.free_devices(kind);
  Trial::Job job = bed.probing({.cuda = are_nvidias(devices)}, devices.size());
  job.kind = kind;
  auto with = bed.probe(job);
  if (!with) return not_tried("isolation", with.error());
  tasks = std::move(*with);
  Faults faults;
  for (const Probed& task : tasks) append(bed.wrong_files(task, {task.device}), faults);
  return judge("isolation", faults,
               fmt::format("on each of {} {} devices, a task opens that one and no other",
                           tasks.size(), kind),
               kMendRules);
}

Finding check_without_device(const TestBed& bed) {
  Trial::Job job = bed.probing({}, 1);
  job.amount.clear();
  const auto tasks = bed.probe(job);
  if (!tasks) return not_tried("isolation", tasks.error());
  return judge("isolation", bed.wrong_files(tasks->front(), {}), "a task with no device opens none",
               kMendRules);
}

/// Why CUDA was not asked. Empty if it was.
std::string why_no_cuda(const Probed& task) {
  if (!are_nvidias({task.device}))
    return task.device->stand_in() ? "the GPUs are stand-ins" : "the GPUs are not NVIDIA's";
  return task.report.no_cuda;
}

/// "GPU-5ef1e9f0-..." as CUDA has it.
std::string uuid_in(const std::string& id) {
  std::string uuid = to_lower(id.substr(id.find('-') + 1));
  std::erase(uuid, '-');
  return uuid;
}

Finding check_numbering(const Tasks& tasks) {
  if (const std::string why = why_no_cuda(tasks.front()); !why.empty())
    return {"numbering", Status::skipped, "CUDA's numbering was not tried: " + why, kGetCuda};
  Faults faults;
  for (const auto& [device, report] : tasks) {
    const std::string who =
        fmt::format("with {} and CUDA_VISIBLE_DEVICES={}", device->id(), report.visible);
    if (!report.cuda_error.empty()) {
      faults.push_back(fmt::format("{}, {}", who, report.cuda_error));
    } else if (report.uuids != std::vector{uuid_in(device->id())}) {
      faults.push_back(fmt::format("{}, CUDA lists [{}]", who, fmt::join(report.uuids, ", ")));
    }
  }
  return judge("numbering", faults,
               fmt::format("in each of {} tasks, CUDA lists just the card that Berth assigned, and "
                           "can use its memory",
                           tasks.size()),
               "drain a card on which CUDA fails; if CUDA lists another card, report that as a "
               "fault of Berth's, with the output of 'nvidia-smi -q'");
}

Finding check_gang_files(const TestBed& bed, const Tasks& gang) {
  Devices all;
  for (const Probed& task : gang) all.push_back(task.device);
  Faults faults;
  for (const Probed& task : gang) {
    append(bed.wrong_files(task, all), faults);
    if (task.report.shared_memory != gang.front().report.shared_memory)
      faults.push_back(fmt::format("the task with {} has another /dev/shm", task.device->id()));
  }
  return judge("peers", faults,
               fmt::format("the {} tasks of a gang open all its cards and no other, and have one "
                           "/dev/shm",
                           gang.size()),
               kMendRules);
}

Finding check_peer_memory(const Tasks& gang) {
  if (const std::string why = why_no_cuda(gang.front()); !why.empty())
    return {"peers", Status::skipped, "access to a peer's memory was not tried: " + why, kGetCuda};
  Faults faults;
  bool only_unsupported = true;
  for (std::size_t i = 0; i < gang.size(); ++i) {
    const auto& [device, report] = gang[i];
    if (report.peer_error.empty()) continue;
    only_unsupported = only_unsupported && report.peer_unsupported;
    faults.push_back(fmt::format("{} cannot read the memory of {}: {}", device->id(),
                                 gang[(i + 1) % gang.size()].device->id(), report.peer_error));
  }
  Finding finding = judge(
      "peers", faults,
      fmt::format("each of {} tasks reads the memory of the next one's card", gang.size()),
      "compare with 'nvidia-smi topo -p2p r'; on PCIe, turn off ACS and the IOMMU's "
      "translation. Cards without peer access are slower, since NCCL copies through the host");
  if (!faults.empty() && only_unsupported) finding.status = Status::warning;
  return finding;
}

Finding check_locked_memory(const Probed& task) {
  if (task.report.locks_any_memory)
    return {"locked memory", Status::ok, "a task may lock any amount"};
  return {"locked memory", Status::warning,
          "a task may lock only so much, which InfiniBand outgrows",
          "start the node as root, or else with 'ulimit -l unlimited'"};
}

/// Adds its tasks to `tasks`.
void check_gang(const TestBed& bed, std::size_t size, bool with_ring, Tasks& tasks,
                Findings& findings) {
  const bool cuda = are_nvidias(bed.free_devices("gpu"));
  Trial::Job job =
      bed.probing({.cuda = cuda, .ring = with_ring ? static_cast<int>(size) : 0}, size);
  job.settings["gang"] = "true";
  const auto gang = bed.probe(job);
  if (!gang) {
    findings.push_back(not_tried("peers", gang.error()));
    return;
  }
  findings.push_back(check_gang_files(bed, *gang));
  if (with_ring) findings.push_back(check_peer_memory(*gang));
  std::ranges::copy(*gang, std::back_inserter(tasks));
}

}  // namespace

void check_access(const TestBed& bed, Findings& findings) {
  std::set<std::string> kinds;
  for (const auto& device : bed.node().status().devices()) {
    if (bed.obstacle(device).empty()) kinds.insert(device.kind());
  }
  findings.push_back(check_without_device(bed));
  Tasks with_gpus;
  for (const auto& kind : kinds) {
    Tasks others;
    findings.push_back(check_isolation(bed, kind, kind == "gpu" ? with_gpus : others));
  }

  const Devices gpus = bed.free_devices("gpu");
  if (gpus.size() < 2 || std::ranges::any_of(gpus, &pb::Device::single_only)) {
    findings.push_back(
        {"peers", Status::skipped,
         gpus.size() < 2 ? "peer access needs two free GPUs" : "MIG instances have no peer access",
         "run this on an idle node with several whole GPUs"});
  } else {
    check_gang(bed, gpus.size(), true, with_gpus, findings);
    // Only a gang that has some of the cards shows that CUDA skips the others as it counts.
    if (gpus.size() > 2) check_gang(bed, 2, false, with_gpus, findings);
  }
  if (with_gpus.empty()) {
    findings.push_back({"numbering", Status::skipped, "no task has had a GPU",
                        "run this on a node with a free GPU"});
    return;
  }
  findings.push_back(check_numbering(with_gpus));
  findings.push_back(check_locked_memory(with_gpus.front()));
}

}  // namespace berth::tools::doctor
