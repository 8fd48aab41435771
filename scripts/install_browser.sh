#!/bin/sh
# Get a Chromium for the browser tests, unless one is on PATH. $1 is the environment's Python.
set -eu

found() {
    for name in chromium chromium-browser google-chrome; do
        command -v "$name" >/dev/null && return 0
    done
    return 1
}

found && exit 0
# Ubuntu's package is only a stub for a snap, so apt is used on Debian alone.
if grep -qx 'ID=debian' /etc/os-release 2>/dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        chromium fonts-dejavu-core fonts-liberation >/dev/null
else
    "$1" -m playwright install chromium
fi
