#!/bin/sh
# mqd, in one file: this script, then an archive of the program. The first run unpacks the archive into a
# folder that only this user can write. Later runs find it there. `exec` leaves one process, which gets signals.

build=mqd-build-@DIGEST@
trap '' USR1 USR2 # until the program has its own handlers

fail() {
    echo "mqd: $*" >&2
    exit 1
}

# Whoever could replace the folder could run code as this user.
is_ours() {
    [ -d "$1" ] || (umask 077 && mkdir "$1") 2>/dev/null
    [ -d "$1" ] && [ -O "$1" ] && [ ! -L "$1" ]
}

# A cleaner of old files may have taken some.
is_whole() {
    [ -x "$1/mqd" ] || return 1
    for file in @FILES@; do
        [ -e "$1/$file" ] || return 1
    done
}

unpack() (
    umask 077
    scratch=$(mktemp -d "$1/$build.XXXXXX" 2>/dev/null) || exit 1
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 1' HUP INT TERM
    : >"$scratch/mqd" && chmod +x "$scratch/mqd" && [ -x "$scratch/mqd" ] || exit 1 # mounted noexec
    [ "$(uname -m)" = @MACHINE@ ] || exit 1
    tail -n +@ARCHIVE_LINE@ "$self" | tar -xzmf - -C "$scratch" --no-same-owner 2>/dev/null || exit 1
    sync -f "$scratch" 2>/dev/null
    [ ! -e "$1/$build" ] || is_whole "$1/$build" || rm -rf "${1:?}/$build"
    mv -T "$scratch" "$1/$build" 2>/dev/null || is_whole "$1/$build" # another first run may have won
)

try_cache() {
    is_ours "$1" && { is_whole "$1/$build" || unpack "$1"; } && echo "$1"
}

find_cache() (
    PATH=/usr/bin:/bin:$PATH
    if [ -n "${MQD_CACHE-}" ]; then
        (umask 077 && mkdir -p "$MQD_CACHE") 2>/dev/null
        [ -O "$MQD_CACHE" ] && try_cache "$MQD_CACHE/mqd"
    else
        { [ -O "${CACHE_DIRECTORY-}" ] && try_cache "$CACHE_DIRECTORY/mqd"; } ||
            { [ -O "${HOME-}" ] && is_ours "$HOME/.cache" && try_cache "$HOME/.cache/mqd"; } ||
            { [ -k /var/tmp ] && try_cache "/var/tmp/mqd-$(id -u)"; } ||
            { [ -k /tmp ] && try_cache "/tmp/mqd-$(id -u)"; }
    fi
)

self=$0
if ! cache=$(find_cache); then
    [ "$(uname -m)" = @MACHINE@ ] || fail "this file is built for @MACHINE@, not $(uname -m)"
    [ "$(tail -n +@ARCHIVE_LINE@ "$self" | cksum)" = "@CKSUM@" ] || fail "$self is damaged or cut short; copy it again"
    fail "cannot unpack; set MQD_CACHE to a folder of yours that has @SIZE@ MB free and allows programs to run"
fi
MQD_BINARY=$self exec "$cache/$build/mqd" "$@"
