// A training run with one rank on each free GPU.

#include <algorithm>

#include "tools/berth/doctor/burn_in/test_bed.hpp"

namespace berth::tools::doctor {
namespace {

constexpr const char* kCheck = "all-reduce";
constexpr const char* kNamePython = "name a Python that has PyTorch for these GPUs with --python";

/// Its arguments are the Python, the script, and kReportLead.
constexpr const char* kWrapper = R"(command -v "$0" >/dev/null && exec "$0" -c "$1" "$2"
printf '%s{"absent": "there is no such program"}\n' "$2")";

constexpr const char* kScript = R"(
import json, sys, time

def report(**said):
    print(sys.argv[1] + json.dumps(said), flush=True)

try:
    import torch
    import torch.distributed as dist
except ModuleNotFoundError as error:
    sys.exit(report(absent=str(error)))

on_gpu = torch.cuda.is_available()
device, count = ("cuda", 2**26) if on_gpu else ("cpu", 2**16)
dist.init_process_group("nccl" if on_gpu else "gloo")
rank, size = dist.get_rank(), dist.get_world_size()
seconds, right = [], True
for turn in range(10):
    values = torch.full((count,), float(rank + turn), device=device)
    values[0].item()  # Reading a value waits for the card.
    start = time.perf_counter()
    dist.all_reduce(values)
    values[0].item()
    seconds.append(time.perf_counter() - start)
    right &= values.min().item() == values.max().item() == sum(range(turn, turn + size))
dist.destroy_process_group()
report(right=right, on_gpu=on_gpu, for_gpus=bool(torch.version.cuda or torch.version.hip),
       bytes_a_second=4 * count / min(seconds))
)";

}  // namespace

Finding check_all_reduce(const TestBed& bed, const std::string& python) {
  const Devices gpus = bed.free_devices("gpu");
  if (gpus.empty()) {
    return {kCheck, Status::skipped, "no all-reduce was tried: no GPU is free",
            "run this on an idle node with GPUs"};
  }
  // NCCL does not join MIG instances.
  const std::size_t ranks = std::ranges::any_of(gpus, &pb::Device::single_only) ? 1 : gpus.size();
  Trial trial =
      bed.start({.command = {"sh", "-c", kWrapper, python, kScript, std::string(kReportLead)},
                 .tasks = ranks,
                 .pytorch = true});
  const auto reports = trial.reports();
  if (!reports) return not_tried(kCheck, reports.error());
  for (const auto& [device, said] : *reports) {
    if (said.contains("absent")) {
      return {kCheck, Status::skipped,
              fmt::format("no all-reduce was tried: {}: {}", python, said.value("absent", "")),
              kNamePython};
    }
    if (!said.value("right", false)) {
      return {kCheck, Status::failure, fmt::format("the rank on {} got a wrong sum", device),
              "drain the node, and run its vendor's diagnostics"};
    }
    if (said.value("on_gpu", false)) continue;
    if (said.value("for_gpus", false) && !gpus.front()->stand_in()) {
      return {kCheck, Status::failure,
              fmt::format("PyTorch finds no GPU in the task with {}", device),
              "see that the driver is new enough for this PyTorch"};
    }
    return {kCheck, Status::skipped,
            fmt::format("NCCL was not tried, since this PyTorch has no GPU; on CPUs, {} ranks got "
                        "the right sums",
                        ranks),
            kNamePython};
  }
  // Each rank sends that multiple of the buffer, which makes the figure that of a link.
  const double links = 2.0 * static_cast<double>(ranks - 1) / static_cast<double>(ranks);
  const double speed = reports->front().said.value("bytes_a_second", 0.0) * links / 1e9;
  return {kCheck, Status::ok,
          ranks == 1 ? "NCCL works with one rank"
                     : fmt::format("{} ranks got the right sums through NCCL, with a bus bandwidth "
                                   "of {:.1f} GB/s",
                                   ranks, speed)};
}

}  // namespace berth::tools::doctor
