// Runs a job and follows its events. Then holds a GPU, and feeds it tasks that share it.
// It needs a cluster with a GPU: berth up --demo-gpus 2

#include <berth/client.hpp>
#include <cstdlib>
#include <iostream>

namespace {

template <class T>
T or_exit(berth::Result<T> result) {
  if (result) return std::move(*result);
  std::cerr << "squares: " << result.error().message << '\n';
  std::exit(1);
}

void run_a_job(berth::Client& client) {
  berth::JobRequest request;
  request.command = {"printenv", "BERTH_DEVICE_PATHS"};
  request.resources.gpu = 1;
  const berth::JobId job = or_exit(client.submit(request)).id;

  berth::EventStream events = or_exit(client.events(job));
  while (const auto event = or_exit(events.next()))
    std::cout << "event " << event->sequence << ": " << to_string(event->kind) << '\n';
  std::cout << "the job " << to_string(or_exit(client.wait(job)).state) << " on "
            << or_exit(client.logs(job)).out;
}

void feed_a_pool(berth::Client& client) {
  berth::PoolRequest request;
  request.executor_resources.gpu = 1;
  request.resources.gpu = 0.25;
  request.resources.cpu = 0.25;
  berth::Pool pool = or_exit(client.open_pool(request));

  for (int n = 1; n <= 8; ++n)
    or_exit(pool.feed({berth::Command{{"expr", std::to_string(n), "*", std::to_string(n)}}}));
  int sum = 0;
  while (const auto task = or_exit(pool.next())) {
    berth::LogRequest output;
    output.task = task->index;
    if (task->state == berth::State::succeeded)
      sum += std::stoi(or_exit(client.logs(pool.id(), output)).out);
  }
  or_exit(pool.close());
  std::cout << "the squares add up to " << sum << '\n';
}

}  // namespace

int main() {
  berth::Client client = or_exit(berth::Client::connect());
  for (const berth::DeviceInfo& device : or_exit(client.devices()))
    std::cout << device.node << " has " << device.id << ", " << device.free << " free\n";
  run_a_job(client);
  feed_a_pool(client);
}
