# berth-scheduler --config scheduler.yaml
# Every key is optional, and is shown with its default. Relative paths start at this file's folder.

state_dir: /var/lib/berth/scheduler
socket: /var/lib/berth/berth.sock  # Every local user may connect.
# For other hosts, over TLS. 'berth cert init' makes the files.
# listen: 0.0.0.0:7470
# certificate: /var/lib/berth/authority/scheduler.pem
# revoked: /var/lib/berth/authority/revoked  # Default: beside the certificate.
max_pending_jobs: 100000           # Unfinished jobs of each user.
history_jobs: 10000                # Finished jobs to remember.
lost_after: 10m                    # A node silent for this long has its work given up.
log_level: info                    # info, warning or error
