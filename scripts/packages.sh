# Installs packages, for the scripts beside this one. Each function fails if its installer is out of reach.

# apt_install PACKAGE...
apt_install() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    command -v apt-get >/dev/null || return 1
    if ((EUID != 0)); then
        sudo -n true 2>/dev/null || return 1
        apt=(sudo "${apt[@]}")
    fi
    echo "Installing $1 with apt"
    # One unreachable source fails the update, though the others are enough.
    "${apt[@]}" update || true
    "${apt[@]}" install --yes --no-install-recommends "$@" >/dev/null
}

CONDA_FORGE=(--override-channels --channel conda-forge)
CONDA_MLIR=22.1.0

find_conda() {
    command -v micromamba || command -v mamba || command -v conda
}

# conda_install PREFIX PACKAGE...
conda_install() {
    local conda
    conda=$(find_conda) || return 1
    echo "Installing $2 from conda-forge into $1"
    "$conda" create --yes --quiet --prefix "$1" "${CONDA_FORGE[@]}" "${@:2}"
}

# conda_add_alone PREFIX NAME VERSION: adds a package without those that it depends on.
conda_add_alone() {
    local conda address
    conda=$(find_conda) || return 1
    address=$("$conda" search --json "${CONDA_FORGE[@]}" "$2=$3" | grep -o "[^\"]*/$2-$3-[^\"]*" | sed -n 1p)
    [[ -n $address ]] && "$conda" install --yes --quiet --prefix "$1" "$address"
}

# apt_unpack FOLDER ARCHITECTURE PACKAGE...: unpacks another architecture's packages, without those that they depend on.
# Apt gets a state of its own for this, so the system is left as it is, and no root is needed.
apt_unpack() (
    command -v apt-get >/dev/null || exit 1
    echo "Unpacking $3 for $2 from apt into $1"
    state=$(mktemp --directory)
    trap 'rm -rf "$state"' EXIT
    mkdir -p "$1" "$state/lists/partial" && touch "$state/status" && cd "$state" || exit 1
    apt=(apt-get -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o "APT::Architecture=$2" -o "APT::Architectures=$2" -o "APT::Sandbox::User=$(id --user --name)")
    "${apt[@]}" update || true
    "${apt[@]}" download "${@:3}" || exit 1
    for package in *.deb; do dpkg --extract "$package" "$1" || exit 1; done
)
