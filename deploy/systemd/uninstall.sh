#!/bin/sh
# Removes the service. Settings, bundles, labels and adapted weights stay, unless --purge is given.
set -eu
[ "$(id -u)" = 0 ] || { echo "uninstall.sh: run this with sudo" >&2; exit 1; }
case ${1:-} in "" | --purge) ;; *) echo "usage: uninstall.sh [--purge]" >&2; exit 2 ;; esac

units=/etc/systemd/system
if [ -d /run/systemd/system ]; then systemctl stop 'edgetailor-publish@*.service' 'edgetailor*.service'; fi
rm -f $units/edgetailor.service $units/edgetailor-publish@.service /usr/local/bin/edgetailor \
    $units/multi-user.target.wants/edgetailor.service $units/multi-user.target.wants/edgetailor-publish@*.service
rm -rf /opt/edgetailor /var/cache/edgetailor /run/edgetailor
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi

if [ "${1:-}" = --purge ]; then
    rm -rf /etc/edgetailor /var/lib/edgetailor
    for user in edgetailor edgetailor-cameras; do if id $user >/dev/null 2>&1; then userdel $user; fi; done
    echo "Removed, with all settings and state."
else
    echo "Removed. /etc/edgetailor and /var/lib/edgetailor are kept."
fi
