#!/usr/bin/env bash
# Builds the image without a registry, then runs `gpustall demo` in it as non-root on a read-only root.
# It needs root on Debian, with buildah, debootstrap and micromamba. The base comes from apt's mirror, Python from
# conda-forge, since Debian's is too old, and packages from pip's index.
# IMAGE sets the tag, and DEBIAN_SUITE and DEBIAN_MIRROR the base.
set -euo pipefail
cd "$(dirname "$0")/.."

image=${IMAGE:-localhost/gpustall:$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' exporter/gpustall/__init__.py)}
archive=build/gpustall-image.tar
scratch=$(mktemp -d)
container=

fail() {
  echo "make image: $*" >&2
  exit 1
}

# Private storage leaves the machine's own images alone, and vfs works inside a container too.
buildah() {
  command buildah --storage-driver vfs --root "$scratch/storage" --runroot "$scratch/run" "$@"
}

clean_up() {
  [[ -z $container ]] || buildah rm "$container" >/dev/null
  rm -rf --one-file-system "$scratch"
}
trap clean_up EXIT

make_base() {
  local suite mirror base
  suite=${DEBIAN_SUITE:-$(. /etc/os-release && echo "${VERSION_CODENAME:-}")}
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk -v suite="$suite" '$1 == suite && !found { print $2; found = 1 }')}
  [[ -n $mirror ]] || fail "apt has no mirror for '$suite': set DEBIAN_SUITE and DEBIAN_MIRROR"
  echo "Making a base of Debian $suite"
  # In a mount namespace of its own, an interrupted debootstrap leaves nothing mounted.
  unshare --mount debootstrap --variant=minbase --include=ca-certificates \
    "$suite" "$scratch/tree" "$mirror" >"$scratch/debootstrap.log" 2>&1 ||
    fail "debootstrap failed: $(tail -n 5 "$scratch/debootstrap.log")"
  rm -rf "$scratch"/tree/var/{cache/apt/archives/*.deb,lib/apt/lists/*_*} "$scratch"/tree/{dev/*,etc/apt/sources.list}
  rm -rf "$scratch/tree/usr/local"
  micromamba create --quiet --yes --always-copy --override-channels --channel conda-forge \
    --prefix "$scratch/tree/usr/local" --relocate-prefix /usr/local "python=$(<.python-version)"
  base=$(buildah from scratch)
  buildah add --quiet "$base" "$scratch/tree" / >/dev/null
  buildah commit --quiet --rm "$base" localhost/gpustall-base >/dev/null
}

# Prints the value that pip would use for a setting on this machine.
pip_setting() {
  { python3 -m pip config list 2>/dev/null || true; } | awk -F "='" -v name="$1" '
    { sub(/\047$/, "", $2); values[$1] = $2 }
    END { split(":env: install global", sections, " ")
          for (i = 1; i <= 3; i++) if ((sections[i] "." name) in values) { print values[sections[i] "." name]; exit } }'
}

build_image() {
  local name value authority secrets=(--secret "id=pip-config,src=$scratch/pip.conf")
  # Only the settings that say how to reach the index: the others name files that the build does not have.
  echo "[global]" >"$scratch/pip.conf"
  for name in index-url proxy trusted-host; do
    value=$(pip_setting "$name")
    [[ -z $value ]] || echo "$name = $value" >>"$scratch/pip.conf"
  done
  authority=$(pip_setting cert)
  [[ -z $authority ]] || secrets+=(--secret "id=pip-ca,src=$authority")
  echo "Building $image"
  buildah build --quiet --isolation chroot --pull-never --build-arg BASE_IMAGE=localhost/gpustall-base \
    "${secrets[@]}" --tag "$image" . >/dev/null
}

check_image() {
  container=$(buildah from --pull-never "$image")
  buildah inspect --type image "$image" >"$scratch/image.json"
  python3 tools/image_check.py "$(buildah mount "$container")" "$scratch/image.json"
}

((EUID == 0)) || fail "debootstrap needs root. With a registry at hand, use \`docker build .\` instead"
for program in buildah debootstrap unshare python3; do
  type -P "$program" >/dev/null || fail "$program is missing: apt-get install buildah debootstrap"
done
type -P micromamba >/dev/null || fail "micromamba is missing: get it from conda-forge"
make_base
build_image
check_image
mkdir -p "$(dirname "$archive")"
rm -f "$archive"
buildah push --quiet "$image" "docker-archive:$archive:$image"
echo "Saved $image as $archive ($(du -m "$archive" | cut -f1) MiB)"
