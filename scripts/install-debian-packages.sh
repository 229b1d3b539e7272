#!/bin/sh
# Installs the Debian packages that are missing. Each argument is package=glob; a match of the glob means "installed".
set -eu

missing=
for entry in "$@"; do
    # shellcheck disable=SC2086 # The glob is meant to expand.
    ls -d ${entry#*=} >/dev/null 2>&1 || missing="$missing ${entry%%=*}"
done
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" -eq 0 ] || as_root="sudo -n"
if ! command -v apt-get >/dev/null || ! $as_root true 2>/dev/null; then
    echo "Cannot install$missing: that needs apt-get, and root or sudo without a password." >&2
    echo "Run this yourself: sudo apt-get install$missing" >&2
    exit 1
fi

# The tests start servers of their own. While this file exists, Debian does not start the system's after installing.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    trap '$as_root rm -f "$policy"' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' | $as_root tee "$policy" >/dev/null
    $as_root chmod +x "$policy"
fi

echo "Installing$missing"
$as_root apt-get update -qq
# shellcheck disable=SC2086 # One word for each package.
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $missing
