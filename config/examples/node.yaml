# berth-node --config node.yaml
# Every key is optional. Those that are not commented out show their defaults.
# Relative paths start at this file's folder.

# name: gpu-box-1                  # Default: the certificate's, or else the host's.
state_dir: /var/lib/berth/node
scheduler: /var/lib/berth/berth.sock  # From another host: HOST:PORT, with a certificate.
# certificate: /etc/berth/gpu-box-1.pem
# address: 10.0.0.11               # For other tasks of a job. Default: where it connects from.
# work_dir: /scratch               # For staged files and images. Default: beside state_dir.
# cpus: 32                         # Default: the machine's.
# memory: 240G                     # Default: the machine's.
# attributes: {rack: r2}           # For --constraint, --together and --apart.
# resources: {scratch: 4Ti}        # Counted resources that the scheduler declares.

allow_root_jobs: false             # A job that is root can leave its cgroup.
# isolation: auto                  # auto, required, cgroup-v2, cgroup-v1 or off. Root's default is required.
# cgroup_parent: /system.slice/berth-jobs.service
max_processes: 16384               # For each container; threads count.
pin_cpus: true                     # With false, a whole --cpu N gets a quota instead of N cores.
shared_memory: job                 # job: each job has its own /dev/shm and IPC. host: the host's.
gpu_memory_limits: enforce         # For tasks with a part of a GPU: enforce, warn or off.
rule_check_interval: 5s
max_output: 1G                     # Kept of each stream: its start and its end.
lock_dir: /run/lock                # The same for all nodes on one host.
log_level: info                    # info, warning or error
log_format: text                   # text or json

# The output of finished containers is removed, oldest first, to keep within all three.
keep_outputs: 100000
keep_outputs_for: 30d
keep_outputs_size: 20G             # 0 is no limit.

container_images:
  enabled: true
  tool_dirs: [/usr/local/sbin, /usr/local/bin, /usr/sbin, /usr/bin, /sbin, /bin]
  cdi_dirs: [/etc/cdi, /var/run/cdi]
  keep_unused: 7d                  # Then an unpacked image is removed.

# image_library: /srv/bitstreams   # FPGA images that jobs name by id.
prepare_timeout: 10m               # For programming, preparing or releasing a device.

# The operator's programs. A failure closes the node; the manual's runbook.md has the rules.
# prolog: /etc/berth/prolog        # Before a job's first task on this node.
# epilog: /etc/berth/epilog        # After its last.
# health_check: /usr/sbin/nhc      # When the node starts, and at intervals.
prolog_timeout: 5m
epilog_timeout: 5m
health_check_timeout: 1m
health_check_interval: 5m

# Without this key, the node uses each plugin whose driver or tool is there. With it, only these;
# the known vendors' other cards are then denied to every job.
# The manual's plugins.md has all their keys.
# plugins:
#   nvidia:
#     interval: 10s
#     timeout: 20s                 # For one run of the vendor's tool.
#     fault_hold: 5m               # How long a card must be well after a hardware fault.
#     only: [GPU-19d6d965-2acc-f646-00f8-4c76979aabb4]
#     allow_outside: [blender]     # Programs that may use a card outside Berth.
#   amd:
#   intel-fpga:
#   xrt:
#   script: {discover: /etc/berth/list-npus}
#   static:
#     devices:
#       - id: card-0000:3b:00.0    # Something that survives a reboot: a serial or a PCI address.
#         kind: fpga
#         model: Arria 10
#         memory: 8G
#         paths: [/dev/acla10_ref0]
