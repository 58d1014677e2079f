# berth-node --config node.yaml
# Every key is optional. Those that are not commented out show their defaults, apart from `plugins`.
# Relative paths start at this file's folder.

# name: gpu-box-1                  # Default: the certificate's, or else the host's.
state_dir: /var/lib/berth/node
scheduler: /var/lib/berth/berth.sock  # From another host: HOST:PORT, with a certificate.
# certificate: /etc/berth/gpu-box-1.pem
# cpus: 32                         # Default: the machine's.
# memory: 240G                     # Default: the machine's.

allow_root_jobs: false             # A job that is root can leave its cgroup.
isolation: auto                    # auto, required, cgroup-v2, cgroup-v1 or off
# cgroup_parent: /system.slice/berth-jobs.service
max_processes: 16384               # For each container; threads count.
rule_check_interval: 5s
max_output: 1G                     # For each stream of each container.
keep_outputs: 100000               # Finished containers whose output is kept.
lock_dir: /run/lock                # The same for all nodes on one host.
log_level: info

# Without this key, the node uses nvidia if the driver or nvidia-smi is there.
plugins:
  nvidia:
    interval: 30s
    # tool: /usr/bin/nvidia-smi
    # only: [GPU-19d6d965-2acc-f646-00f8-4c76979aabb4]
  static:
    devices:
      - id: card-0000:3b:00.0      # Something that survives a reboot: a serial or a PCI address.
        kind: fpga
        model: Arria 10
        memory: 8G
        paths: [/dev/acla10_ref0]
