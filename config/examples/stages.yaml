# berth up --demo-gpus 4 --cpus 16; berth submit -f stages.yaml

name: pipeline
executors: {count: 2, gpu: 2}        # With no `cpu`, they get what their tasks can use.
stages:
  - name: load
    tasks: 8
    executors: {cpu: 4}              # Its own, so the job holds no GPU yet.
    command: echo "loading part $BERTH_TASK_INDEX of $BERTH_TASK_COUNT"
  - name: infer
    after: load
    tasks: 24
    gpu: 0.33                        # Three tasks a device.
    command: echo "task $BERTH_TASK_INDEX in executor $BERTH_EXECUTOR has $BERTH_RESOURCES"
  - name: train
    after: infer
    tasks: 4
    cpu: 3
    barrier: true                    # All at once, with one GPU each.
    command: echo "rank $BERTH_TASK_INDEX has $CUDA_VISIBLE_DEVICES"
