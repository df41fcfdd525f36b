# shellcheck shell=bash
# Source this file, then call `need_apt PACKAGE...` to install those that are missing.

need_apt() {
  local sudo=() installed
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  installed=$(dpkg-query -Wf '${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed' || true)
  [ "$installed" -lt $# ] || return 0
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" >/dev/null
}
