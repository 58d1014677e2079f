# berth submit -f tensorflow_ps.yaml --wait

name: line
framework: tensorflow
files: [tensorflow_ps.py]            # Copied to every task, so the nodes need no shared folder.
command: exec python tensorflow_ps.py %checkpoint_path%
retries: 1
roles:
  worker: {replicas: 3, cpu: 1}      # The first is the chief.
  ps: {replicas: 1}
  tensorboard: {}                    # `berth show` has its address.
