#!/bin/sh
# Installs or upgrades the service on JetPack 6 or 7, Debian or Ubuntu. Run it as root, from a clone.
#   install.sh [BUNDLE]    the daemon; BUNDLE becomes the model that it serves
#   install.sh --client    only the publisher, for a machine that has just a camera
set -eu
umask 022
here=$(cd "$(dirname "$0")" && pwd)
clone=$here/../..
venv=/opt/edgetailor
etc=/etc/edgetailor
python=${PYTHON:-/usr/bin/python3}

fail() { echo "install.sh: $*" >&2; exit 1; }
add_user() { id "$1" >/dev/null 2>&1 || useradd --system --user-group --no-create-home --shell /usr/sbin/nologin "$1"; }
join() { user=$1; shift; for group; do if getent group "$group" >/dev/null; then usermod -aG "$group" "$user"; fi; done; }

# Nothing changes until all of this has passed. -s hides root's own packages, which the service could not see.
[ "$(id -u)" = 0 ] || fail "run this with sudo"
bundle=${1:-}
"$python" -c 'import ensurepip' 2>/dev/null || fail "run: apt install python3-venv"
[ -d /etc/systemd/system ] || fail "this machine has no systemd"
if [ "$bundle" != --client ]; then
    if "$python" -s -c 'import torch' 2>/dev/null; then export SYSTEM_TORCH=1; fi
    PYTHONNOUSERSITE=1 "$python" "$clone/deploy/environment.py" --check || exit 1
fi
if [ "$bundle" != --client ] && [ -n "$bundle" ]; then
    [ -f "$bundle/manifest.json" ] || fail "$bundle is not a bundle"
    "$python" -c 'import json, sys; [print(v, "", k) for k, v in json.load(sys.stdin)["sha256"].items()]' \
        <"$bundle/manifest.json" 2>/dev/null | (cd "$bundle" && sha256sum --check --status) || fail "$bundle is damaged"
fi

# The packages come next, since a download may fail. There is no user and no unit until they are in.
if [ "$bundle" = --client ]; then
    "$python" -m venv "$venv"
    "$venv/bin/pip" install "$clone/clients"
else
    PYTHONNOUSERSITE=1 "$python" "$clone/deploy/environment.py" "$venv" "$clone"
fi

add_user edgetailor-cameras
join edgetailor-cameras video render
install -d "$etc"
install -d -m 750 -g edgetailor-cameras "$etc/cameras"
install -m 644 "$here/edgetailor-publish@.service" /etc/systemd/system/

if [ "$bundle" != --client ]; then
    ln -sf "$venv/bin/edgetailor" /usr/local/bin/edgetailor
    add_user edgetailor
    join edgetailor edgetailor-cameras video render jtop
    install -d -m 2750 -g edgetailor "$etc/keys"
    install -d -m 700 -o edgetailor -g edgetailor /var/lib/edgetailor
    [ -e "$etc/config.toml" ] || install -m 640 "$here/config.toml" "$etc/"
    chgrp edgetailor "$etc/config.toml" && chmod 640 "$etc/config.toml"  # it may hold a broker's password
    install -m 644 "$here/edgetailor.service" /etc/systemd/system/
    if [ -n "$bundle" ]; then
        # A folder of its own, so that the link moves in one step, and earlier bundles stay.
        copy=$etc/bundles/$(sha256sum <"$bundle/manifest.json" | cut -c1-12)
        install -d -m 750 -g edgetailor "$etc/bundles" "$copy"
        [ "$(realpath "$bundle")" = "$copy" ] || install -m 640 -g edgetailor "$bundle"/* "$copy/"
        ln -sfn "$copy" "$etc/bundle"
    fi
fi

if [ ! -d /run/systemd/system ]; then
    echo "Installed. systemd is not running here, so nothing was started."
    exit
fi
systemctl daemon-reload
if [ "$bundle" != --client ] && [ -e "$etc/bundle" ]; then
    systemctl enable edgetailor
    systemctl restart edgetailor || fail "it did not start; see: sudo -u edgetailor edgetailor doctor"
    echo "Running. Try: sudo edgetailor top"
else
    echo "Installed."
fi
