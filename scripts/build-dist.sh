#!/usr/bin/env bash
# Makes FOLDER/tracelo, which holds the command and the libraries that a system may lack, and an archive of it.
#
#   build-dist.sh COMMAND FOLDER
set -euo pipefail
root=$2/tracelo
patchelf=$(dirname "$0")/../.venv/bin/patchelf

rm -rf "$root"
mkdir -p "$root/bin" "$root/lib"
strip -o "$root/bin/tracelo" "$1"
cp "$(dirname "$0")/../LICENSE" "$root"
ldd "$1" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }' |
    xargs --no-run-if-empty cp --dereference --target-directory "$root/lib"
# shellcheck disable=SC2016 # The loader expands it.
"$patchelf" --set-rpath '$ORIGIN/../lib' "$root/bin/tracelo"
tar --create --gzip --file "$root-$(uname -m).tar.gz" --directory "$2" tracelo
ls "$root"-*.tar.gz
