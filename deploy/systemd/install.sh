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

[ "$(id -u)" = 0 ] || fail "run this with sudo"
bundle=${1:-}
[ "$bundle" = --client ] || [ -z "$bundle" ] || [ -f "$bundle/manifest.json" ] || fail "$bundle is not a bundle"
"$python" -c 'import ensurepip' 2>/dev/null || fail "run: apt install python3-venv"

# The environment sees the board's own builds, and they are pinned so that pip can't put others in front of them.
pins=$(mktemp)
trap 'rm -f "$pins"' EXIT
if [ "$bundle" != --client ] && "$python" -s -c 'import torch' 2>/dev/null; then
    "$python" -m venv --system-site-packages "$venv"
    "$python" -s - >"$pins" <<'PYTHON'
from importlib.metadata import distributions
own = {"torch", "torchvision", "numpy", "onnxruntime-gpu"}
found = {each.name.lower(): each.version for each in reversed(list(distributions())) if each.name}
print("\n".join(f"{name}=={version}" for name, version in found.items() if name in own))
PYTHON
elif [ "$bundle" != --client ] && [ -e /etc/nv_tegra_release ]; then
    fail "$python has no torch; install the torch and torchvision made for this JetPack, for all users, then repeat"
else
    "$python" -m venv "$venv"
fi

add_user edgetailor-cameras
join edgetailor-cameras video render
install -d "$etc"
install -d -m 750 -g edgetailor-cameras "$etc/cameras"
install -m 644 "$here/edgetailor-publish@.service" /etc/systemd/system/

if [ "$bundle" = --client ]; then
    "$venv/bin/pip" install "$clone/clients"
else
    "$venv/bin/pip" install --constraint "$pins" "$clone"
    ln -sf "$venv/bin/edgetailor" /usr/local/bin/edgetailor
    add_user edgetailor
    join edgetailor edgetailor-cameras video render jtop
    install -d -m 2750 -g edgetailor "$etc/keys"
    install -d -m 700 -o edgetailor -g edgetailor /var/lib/edgetailor
    [ -e "$etc/config.toml" ] || install -m 644 "$here/config.toml" "$etc/"
    install -m 644 "$here/edgetailor.service" /etc/systemd/system/
    if [ -n "$bundle" ]; then
        # A folder of its own, so that the link moves in one step, and earlier bundles stay.
        copy=$etc/bundles/$(sha256sum <"$bundle/manifest.json" | cut -c1-12)
        "$venv/bin/python" -c 'import sys, pathlib, edgetailor_models.bundle as b; b.Bundle.open(pathlib.Path(sys.argv[1]))' \
            "$bundle" 2>/dev/null || fail "$bundle is damaged; see: edgetailor doctor $bundle"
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
