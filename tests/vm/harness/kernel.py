"""The guests' kernel command line."""

ARGUMENTS = (
    "console=ttyS0 loglevel=4 net.ifnames=0 "
    # The rest only shortens an emulated boot.
    "mitigations=off cryptomgr.notests 8250.nr_uarts=1 nokaslr norandmaps init_on_alloc=0 "
    "randomize_kstack_offset=0 audit=0 lsm=capability nowatchdog highres=off "
    "systemd.condition_needs_update=no systemd.show_status=error SYSTEMD_SECCOMP=0"
)
