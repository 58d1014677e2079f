# shellcheck shell=bash
# The host's side of the virtual machine. The guest has the host's root folder read-only, a disk of
# its own on /var/tmp, and $share on /run/share, where its writes reach the host at once.

# In the order of their dependencies.
readonly modules=(virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci
  virtio_blk netfs fscache 9pnet 9pnet_virtio 9p crc16 mbcache jbd2 crc32c_generic ext4 overlay)
readonly silence_limit_s=400

qemu_pid='' printer_pid='' kernel_flags=''

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

current_kernel_package() {
  apt-cache depends linux-image-amd64 2>/dev/null | grep -oP 'Depends: \Klinux-image-\S+'
}

# Sets $kernel to a cached folder with Debian's current kernel and the modules. It is not installed.
fetch_kernel() {
  local package cache=${XDG_CACHE_HOME:-$HOME/.cache}/berth/kernels
  package=$(current_kernel_package) || return
  kernel=$cache/$package-$(cksum <<<"${modules[*]}" | cut -d' ' -f1)
  [[ -d $kernel ]] && return
  echo "Fetching $package"
  local members=("${modules[@]/#/*/}")
  mkdir -p "$cache" "$work/kernel" &&
    (cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package") &&
    dpkg-deb --fsys-tarfile "$work/$package"_*.deb |
    tar -x -C "$work/kernel" --transform 's|.*/||;s|^vmlinuz.*|vmlinuz|' \
      --wildcards './boot/vmlinuz-*' "${members[@]/%/.ko}" &&
    mv -T "$work/kernel" "$kernel.$$" && mv -T "$kernel.$$" "$kernel"
}

make_initrd() {
  local root=$work/initrd
  mkdir -p "$root"/{bin,dev,disk,host,modules,proc,root}
  cp /bin/busybox "$root/bin"
  cp tests/vm/init "$root"
  cp "$kernel"/*.ko "$root/modules"
  echo "${modules[*]}" >"$root/modules/order"
  (cd "$root" && find . | busybox cpio -o -H newc -R 0:0 >../initrd.cpio 2>/dev/null)
}

# create_machine [PROGRAM...]: the guest has those on its PATH. It is removed when the script exits.
create_machine() {
  [[ $(dpkg --print-architecture) == amd64 ]] || die "the guest runs the host's programs, so this needs amd64"
  install_packages qemu-system-x86 busybox-static e2fsprogs jq
  work=$(mktemp -d -t berth-vm-XXXXXX)
  trap 'power_off; rm -rf "$work"' EXIT
  # Package lists may be missing, or name a kernel that the archive has dropped.
  fetch_kernel || { as_root apt-get update -qq && fetch_kernel; } || die "cannot fetch Debian's kernel"
  make_initrd
  # Copies, because the guest's own /tmp and /var/tmp may hide the checkout.
  share=$work/share
  mkdir -p "$share/bin"
  cp -r tests/vm "$share"
  [[ $# -eq 0 ]] || cp "$@" "$share/bin"
}

format_disk() {
  rm -f "$work/disk"
  /sbin/mkfs.ext4 -q "$work/disk" 2G >/dev/null
}

# boot SCRIPT [ARGUMENT]: starts the guest, which runs that script of tests/vm, and prints its output.
boot() {
  echo "== $*"
  rm -f "$share/status"
  : >"$share/log"
  echo "$*" >"$share/command"
  # Without norandmaps, qemu translates every library anew for each process.
  # One thread runs both CPUs: with one each, a CPU can hang on code that the kernel has just patched.
  qemu-system-x86_64 -accel tcg,thread=single -smp 2 -m 2G \
    -nodefaults -nic none -display none -no-reboot \
    -serial "file:$work/console" -kernel "$kernel/vmlinuz" -initrd "$work/initrd.cpio" \
    -append "console=ttyS0 quiet panic=-1 mitigations=off norandmaps cgroup_no_v1=all cryptomgr.notests $kernel_flags" \
    -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=$share,mount_tag=share,security_model=none" &
  qemu_pid=$!
  tail -n +1 -f -s 0.1 --pid "$qemu_pid" "$share/log" &
  printer_pid=$!
}

power_off() {
  [[ -n $qemu_pid ]] || return 0
  { kill -9 "$qemu_pid" && wait "$qemu_pid"; } 2>/dev/null || true
  wait "$printer_pid" || true
  qemu_pid=''
}

# Waits until the guest has written this file, has ended or has fallen silent. Then kills qemu.
power_off_after() {
  until [[ -s $share/$1 || -s $share/status || ! -d /proc/$qemu_pid ]]; do
    [[ $((EPOCHSECONDS - $(stat -c %Y "$share/log"))) -lt $silence_limit_s ]] || break
    sleep 0.1
  done
  power_off
}

die_with_console() {
  tail -n 30 "$work/console" >&2 || true
  die "$*"
}

cut_power_when() {
  power_off_after "$1"
  [[ -s $share/$1 && ! -e $share/status ]] || die_with_console "the guest failed before the power cut"
}

await_success() {
  power_off_after status
  [[ -s $share/status ]] || die_with_console "the guest gave no result"
  [[ $(<"$share/status") == 0 ]] || die_with_console "the tests failed"
}
