#!/bin/sh
# Creates .venv with uv in it. Usage: create-venv.sh PYTHON
set -eu
python=$1

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Python 3.11 or later is needed. Name one with: make PYTHON=/path/to/python3" >&2
    exit 1
fi

# Debian ships the part of venv that installs pip as a package of its own.
if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    sh "$(dirname "$0")/install-debian-packages.sh" "python$version-venv=/usr/lib/python$version/ensurepip"
fi

"$python" -m venv .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check "$(grep '^uv==' requirements-dev.txt)"
