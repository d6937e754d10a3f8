#!/bin/sh
# Haulout's agent leaves this script on a host for the length of one update, and then removes it.
# It does what must happen while no agent is running:
#
#   shutdown  runs after ostree has finalized the new deployment, or has failed to
#   revert    runs from haulout-revert.timer, if the agent has not confirmed the new boot
set -u
umask 077
here=${0%/*}
root=${here%/var/lib/haulout/update}
units=$root/etc/systemd/system

[ -e "$here/settings" ] || exit 0
# It sets: boot, old and new (deployments), stateroot, and within (seconds).
. "$here/settings"

deployments() {
    ostree admin status | grep -E '^[* ] [^ ]'
}

# /sysroot and /boot are mounted read-only. The remount is private to the command.
with_writable() {
    unshare --mount sh -c 'mount -o remount,rw "$1"; shift; exec "$@"' sh "$@"
}

remove_timer() {
    rm -f "$units/timers.target.wants/haulout-revert.timer" \
        "$units/haulout-revert.timer" "$units/haulout-revert.service"
}

# Line N of "changed" is "MODE PATH", and the file "before.N" is what was at that path.
restore_files() {
    number=0
    while IFS= read -r line; do
        number=$((number + 1))
        mode=${line%% *}
        path=$root${line#* }
        scratch=${path%/*}/.haulout.tmp
        if [ "$mode" = absent ]; then
            rm -f "$path"
        else
            rm -f "$scratch" && (umask 022 && mkdir -p "${path%/*}") &&
                cp -a "$here/before.$number" "$scratch" &&
                { [ "$mode" = link ] || chmod "$mode" "$scratch"; } && mv -fT "$scratch" "$path"
        fi || return 1
    done <"$here/changed"
}

at_shutdown() {
    # ostree carries over only the files that differ from the old image's defaults.
    while IFS= read -r path; do
        copy=$root/sysroot/ostree/deploy/$stateroot/deploy/$new$path
        with_writable "$root/sysroot" sh -c \
            'umask 022; mkdir -p "${2%/*}" && cp -aT --remove-destination "$1" "$2"' sh "$root$path" "$copy"
    done <"$here/same-as-default"

    # The new deployment has its own /etc by now. If this one ever boots again, it must find its own files.
    restore_files && remove_timer
    sync

    # After a failed finalization a soft reboot would still enter the new deployment, with no merged /etc.
    if systemctl list-jobs --no-legend soft-reboot.target | grep -q soft-reboot &&
        ! deployments | grep -F " $new" | grep -qvE '\((staged|finalization locked)\)'; then
        echo "The new deployment was not finalized, so this reboot will be a full one."
        systemctl --force reboot
    fi
}

return_to_old_deployment() {
    greenboot=$(systemctl show -P LoadState greenboot-healthcheck.service)
    # A health check that is still running could switch the default entry back.
    [ "$greenboot" != loaded ] || systemctl stop greenboot-healthcheck.service
    line=$(deployments | grep -nE " $old( |\$)" | cut -d: -f1)
    [ -n "$line" ] && { [ "$line" = 1 ] || ostree admin set-default $((line - 1)); } || return 1
    # greenboot would take the return for a boot loader's fallback, and make the new image the default again.
    if [ "$greenboot" = loaded ] && [ -e "$root/boot/grub2/grubenv" ]; then
        with_writable "$root/boot" grub2-editenv "$root/boot/grub2/grubenv" \
            unset greenboot_next_deployment_id fallback boot_counter
    fi
    return 0
}

# greenboot, or someone, may have made another image the default since this boot began.
return_to_old_files() {
    restore_files && return_to_old_deployment
}

is_inhibited() {
    busctl --json=short call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager \
        ListInhibitors 2>/dev/null | grep -qE '\["[a-z:-]*shutdown[a-z:-]*",("([^"\\]|\\.)*",){2}"block",'
}

is_still_due() {
    [ -e "$here/armed" ] || [ -e "$here/reverting" ] || return 1
    [ "$(systemctl is-system-running)" != stopping ] || return 1
    if [ $(($(date +%s) - $(stat -c %Y "$here/settings"))) -gt "$within" ]; then
        echo "The update is too old to undo: Haulout may have put this node back into service."
        return 1
    fi
}

revert() {
    this_boot=$(cat "$root/proc/sys/kernel/random/boot_id")
    soft_reboots=$(systemctl show -P SoftRebootsCount)
    [ "${soft_reboots:-0}" = 0 ] || this_boot=$this_boot/$soft_reboots
    [ "$this_boot" != "$boot" ] || exit 0
    while is_still_due || exit 0; is_inhibited; do
        sleep 10
    done

    booted=$(deployments | grep '^\*' | cut -d' ' -f3)
    if [ "$booted" = "$new" ] && [ "$new" != "$old" ]; then
        undo=return_to_old_deployment
    elif [ "$booted" = "$old" ] && [ -s "$here/changed" ]; then
        undo=return_to_old_files
    else
        exit 0
    fi

    # A read-only /var may be the very reason why the kubelet fails.
    [ -w "$here" ] || mount -o remount,bind,rw "$root/var"

    # The agent confirms the update by removing "armed", so exactly one of the two gets it.
    [ -e "$here/reverting" ] || mv "$here/armed" "$here/reverting" 2>/dev/null || exit 0
    echo "Haulout's agent has not confirmed the update. Undoing the update."
    journalctl --boot --lines=200 --output=cat --quiet --no-pager \
        --unit=kubelet --unit='k3s*' --unit='rke2-*' --unit='k0s*' --unit=microshift >"$here/kubelet.log"
    "$undo" || exit 1

    # Only a run that has used "reverting" up may reboot, so there can be no second reboot.
    mv "$here/reverting" "$here/reverted" || exit 1
    remove_timer
    sync
    export SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT=1
    # A broken image may have no working logind, which an orderly request goes through.
    systemctl reboot || [ "$(systemctl is-system-running)" = stopping ] || systemctl start --no-block reboot.target
}

case $1 in
shutdown) at_shutdown ;;
revert) revert ;;
esac
