"""Runs a job and follows its events. Then holds a GPU, and maps a command over inputs on it.

It needs a cluster with a GPU: berth up --demo-gpus 2
"""

import berth

client = berth.Client()
for device in client.devices():
    print(f"{device.node} has {device.id}, {device.free} free")

job = client.submit(["printenv", "BERTH_DEVICE_PATHS"], berth.Resources(gpu=1))
for event in client.events(job):
    print(f"event {event.sequence}: {event.kind}")
print(f"the job {client.wait(job).state} on {client.logs(job).stdout.decode()}", end="")

quarter = berth.Resources(gpu=0.25, cpu=0.25)
with berth.Executor(quarter, executor_resources=berth.Resources(gpu=1), client=client) as executor:
    results = executor.map(["sh", "-c", "echo $(($0 * $0))"], range(1, 9))
    print("the squares add up to", sum(int(result.stdout) for result in results))
