# berth submit -f job.yaml
# Only `command` is needed. A flag of the same name overrides a key.

name: sweep
command: echo "task $BERTH_TASK_INDEX has $CUDA_VISIBLE_DEVICES"  # A text goes to sh; a list does not.
gpu: 0.5
# gpu_model: [A100, H100]
# gpu_memory: 40G
cpu: 1
memory: 1G
array: 0-7
time_limit: 1h30m
grace: 30s
retries: 2
env:
  OMP_NUM_THREADS: 1
