#!/bin/bash
# usage: setup.sh DIR
# Installs AMD's real tools in DIR, for the tests in this folder; run those with PYHIPDNN_TEST_ROCM=DIR.
# Needs x86-64 Debian with gcc, binutils, python3 and micromamba, and 3 GB. Nothing outside DIR is installed.
#
#   venv/       what an AMD owner installs: this project with its rocm extra, and nothing patched
#   numba_hip/  this project with its numba-hip extra, bridged to the ROCm below
#   rocm/       conda-forge's ROCm compiler, with its linker and its code object manager
#   debian/     MIOpen, rocBLAS and hipBLASLt with their headers from Debian sid, and their C library
#   stand_ins/  a HIP runtime on host memory, for CuPy and for each of those
#
# A second run repeats only what has changed. Exit status: 0 if all is there; 69 if a package could not be had,
# after setting up whatever does not need it; anything else is a fault of this script.
set -euo pipefail
readonly UNAVAILABLE=69

[[ $# == 1 ]] || { echo "usage: $0 DIR" >&2; exit 2; }
here=$(dirname "$(realpath "$0")")
mkdir -p "$1"
dir=$(realpath "$1")

# install ENVIRONMENT ARGUMENT...
install() { "$dir/$1/bin/python" -m pip --quiet --disable-pip-version-check install "${@:2}"; }

# obtain WHAT COMMAND...: runs a download, and ends this part of the set-up if it fails.
obtain() {
    "${@:2}" && return
    printf '\n%s\n!!! %s CAN NO LONGER BE HAD. The proofs that need it will not run.\n%s\n\n' \
        "$(printf '!%.0s' {1..100})" "$1" "$(printf '!%.0s' {1..100})" >&2
    exit $UNAVAILABLE
}

# once FUNCTION [INPUT...]: runs the function unless it has finished before with the same text and input files.
once() {
    local digest
    digest=$({ declare -f "$1"; cat /dev/null "${@:2}"; } | sha256sum)
    [[ -f $dir/$1.done && $(<"$dir/$1.done") == "$digest" ]] && return
    rm -f "$dir/$1.done"
    "$1"
    echo "$digest" >"$dir/$1.done"
}

install_rocm() {
    rm -rf "$dir/rocm"
    obtain "conda-forge's ROCm 6.3.3" micromamba create --quiet --yes --prefix "$dir/rocm" --channel conda-forge \
        hip-runtime-amd=6.3.3 rocm-comgr=6.3.3 libclang13=19 clang-19 llvm-tools-19 lld=19
}

install_cupy() {
    python3 -m venv --clear "$dir/venv"
    obtain "cupy-rocm-7-0 14.2" install venv cupy-rocm-7-0==14.2.0
}

install_numba_hip() {
    python3 -m venv --clear "$dir/numba_hip"
    obtain "numba-hip 0.2.1" install numba_hip numba-hip==0.2.1 numba==0.63.1 \
        {rocm-bindings-{core,hip,compiler,systems},hip-python-interop}==10.0.0.0.1.2

    # The bindings are for ROCm 10 and LLVM 23, but conda-forge stops at ROCm 6.3 and LLVM 19.
    local bindings
    bindings=$(echo "$dir"/numba_hip/lib/python3*/site-packages/rocm)
    rm "$bindings/bindings/llvm/libLLVM.so"
    gcc -shared -fPIC "$here/old_rocm/llvm_targets.c" "$dir/rocm/lib/libLLVM.so.19.1" \
        -Wl,-soname,libLLVM.so,-rpath,"$dir/rocm/lib" -o "$bindings/bindings/llvm/libLLVM.so"
    cat "$here/old_rocm/comgr_numbers.py" >>"$bindings/comgr/__init__.py"
    echo "Config.set_compatibility_check(False)" >>"$bindings/bindings/clang/cindex.py"
}

# Uses the system's mirror with a private apt state, so the system's packages and lists stay as they are.
install_miopen() {
    local state=$dir/apt mirror needed
    rm -rf "$state" "$dir/debian"
    mkdir -p "$state"/{lists/partial,cache,none,debs}
    touch "$state/status"
    # shellcheck disable=SC2016  # apt expands the field
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p) || true
    obtain "Debian's archive" test -n "$mirror"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >"$state/sources.list"
    local private=(-qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/none"
        -o Dir::State::Lists="$state/lists" -o Dir::State::Status="$state/status" -o Dir::Cache="$state/cache"
        -o APT::Sandbox::User="$(id -un)")
    obtain "Debian sid's package list" apt-get "${private[@]}" update --error-on=any
    # Every dependency that is not part of ROCm: the stand-in replaces those.
    mapfile -t needed < <(apt-cache "${private[@]}" depends libmiopen1 |
        awk '$1 == "Depends:" && $2 ~ /^lib/ && $2 !~ /amd|hip|roc/ {print $2}')
    cd "$state/debs"
    obtain "Debian sid's MIOpen" apt-get "${private[@]}" download libmiopen1 libmiopen-dev libamdhip64-dev "${needed[@]}"
    obtain "Debian sid's rocBLAS" apt-get "${private[@]}" download librocblas-dev
    obtain "Debian sid's hipBLASLt" apt-get "${private[@]}" download libhipblaslt-dev libhipblas-common-dev
    for package in *.deb; do dpkg-deb --extract "$package" "$dir/debian"; done
    # Only the libraries themselves: their gigabytes of kernels could not run here.
    for name in rocblas hipblaslt; do
        obtain "Debian sid's lib$name" apt-get "${private[@]}" download \
            "$(dpkg-deb --field "lib$name"-dev_*.deb Depends | grep -oE "lib${name}[0-9]+" | sed -n 1p)"
        mkdir "$dir/debian/$name"
        tar --extract --directory "$dir/debian/$name" --transform 's,.*/,,;s,\.[0-9]*$,,' --wildcards --occurrence \
            "*/lib$name.so.*.*" < <(dpkg-deb --fsys-tarfile "lib$name"[0-9]*.deb 2>/dev/null)
    done
    cd "$dir"
    rm -rf "$state"
}

cupy() {
    once install_cupy
    install venv --editable "$here/../..[rocm,onnx]"
}

compiler() {
    once install_rocm
    once install_numba_hip "$here"/old_rocm/*.{c,py}
    install numba_hip --editable "$here/../..[numba-hip]"
}

miopen() {
    once install_miopen
    "$here/stand_ins/build.sh" "$dir/stand_ins/miopen" "$dir/debian/usr/include" \
        "$dir/debian/usr/lib/x86_64-linux-gnu/libMIOpen.so.1"
    for name in rocblas hipblaslt; do
        "$here/stand_ins/build.sh" "$dir/stand_ins/$name" "$dir/debian/usr/include" "$dir/debian/$name"/*
    done
}

status=0
for part in miopen cupy compiler; do
    rm -f "$dir/$part.ready"
    set +e  # `||` would switch -e off inside the part too
    (set -e; "$part")
    result=$?
    set -e
    case $result in
        0) touch "$dir/$part.ready" ;;
        "$UNAVAILABLE") status=$UNAVAILABLE ;;
        *) echo "$0: setting up the $part part failed" >&2; exit 1 ;;
    esac
done
if [[ -f $dir/cupy.ready && -f $dir/miopen.ready ]]; then  # the wheel comes from one part, HIP's header from the other
    mapfile -t modules < <(find "$dir"/venv/lib/python3*/site-packages/cupy* -name '*.so')
    "$here/stand_ins/build.sh" "$dir/stand_ins/cupy" "$dir/debian/usr/include" "${modules[@]}"
fi
exit $status
