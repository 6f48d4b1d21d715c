//! The CPUs that a plan can be made for, and what this one has.

use std::sync::LazyLock;

use super::routines::Isa;
use crate::common::*;

/// A level of a CPU's instructions. Within an architecture, each level is better than those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum InstructionSet {
    Sse2,
    Avx2,
    AvxVnni,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
    Neon,
}

use InstructionSet::*;

/// `TRACELO_ISA` rules out the instruction sets beyond the one that it names. It is read once in a process.
static LIMIT: LazyLock<Result<Option<InstructionSet>>> = LazyLock::new(|| {
    let Some(name) = std::env::var_os("TRACELO_ISA").filter(|name| !name.is_empty()) else { return Ok(None) };
    let name = name.to_string_lossy();
    InstructionSet::limit_named(&name).map(Some).ok_or_else(|| {
        let names = InstructionSet::of_host_architecture().map(InstructionSet::name).join(", ");
        let here = InstructionSet::HOST_ARCHITECTURE;
        invalid!("TRACELO_ISA is {name:?}, but on {here} it must be one of baseline, {names}")
    })
});

impl InstructionSet {
    pub const ALL: [Self; 7] = [Sse2, Avx2, AvxVnni, Avx512, Avx512Vnni, Avx512Bf16, Neon];
    pub(crate) const HOST_ARCHITECTURE: &str =
        if cfg!(target_arch = "aarch64") { "aarch64" } else { "x86-64" };

    /// Returns the best set that this CPU has and that `TRACELO_ISA` allows.
    pub fn host() -> Self {
        static HOST: LazyLock<InstructionSet> =
            LazyLock::new(|| InstructionSet::best_up_to(LIMIT.clone().unwrap_or(None)));
        *HOST
    }

    /// Returns the best set that this CPU has, but none beyond `limit`.
    pub fn best_up_to(limit: Option<Self>) -> Self {
        let mut present = Self::ALL.into_iter().filter(|set| set.is_present());
        let baseline = present.next().expect("every CPU has its architecture's first set");
        present.rfind(|&set| limit.is_none_or(|limit| set <= limit)).unwrap_or(baseline)
    }

    pub fn name(self) -> &'static str {
        match self {
            Sse2 => "sse2",
            Avx2 => "avx2",
            AvxVnni => "avx-vnni",
            Avx512 => "avx512",
            Avx512Vnni => "avx512-vnni",
            Avx512Bf16 => "avx512-bf16",
            Neon => "neon",
        }
    }

    /// Returns the set of this architecture that a value of `TRACELO_ISA` names.
    pub fn limit_named(name: &str) -> Option<Self> {
        Self::of_host_architecture().find(|set| name == "baseline" || set.name() == name)
    }

    /// Fails if `TRACELO_ISA` names no instruction set. Whatever compiles, loads or runs a program asks this first.
    pub fn check_limit() -> Result<()> {
        LIMIT.clone().map(drop)
    }

    fn of_host_architecture() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|set| set.architecture() == Self::HOST_ARCHITECTURE)
    }

    pub fn architecture(self) -> &'static str {
        if self == Neon { "aarch64" } else { "x86-64" }
    }

    pub fn isa(self) -> Isa {
        match self {
            Sse2 => Isa::Sse2,
            Avx2 | AvxVnni => Isa::Avx2,
            Avx512 | Avx512Vnni | Avx512Bf16 => Isa::Avx512,
            Neon => Isa::Neon,
        }
    }

    pub fn has_vnni(self) -> bool {
        matches!(self, AvxVnni | Avx512Vnni | Avx512Bf16)
    }

    pub(crate) fn is_present(self) -> bool {
        self.architecture() == Self::HOST_ARCHITECTURE && self.missing_features().is_empty()
    }

    /// Whether this CPU has the set, and `TRACELO_ISA` allows it.
    pub fn is_usable(self) -> bool {
        self <= Self::host() && self.is_present()
    }

    /// Lists the set's features that this CPU lacks. `Avx2` and `Avx512` stand for all of x86-64-v3 and v4, since
    /// generated code may use any of those.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn missing_features(self) -> Vec<&'static str> {
        let mut missing = Vec::new();
        macro_rules! needs {
            ($condition:expr => $($feature:tt)*) => {
                $(missing.extend(($condition && !std::arch::is_x86_feature_detected!($feature)).then_some($feature));)*
            };
        }
        let isa = self.isa();
        needs!(matches!(isa, Isa::Avx2 | Isa::Avx512) => "avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "movbe" "popcnt");
        needs!(isa == Isa::Avx512 => "avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl");
        needs!(self == AvxVnni => "avxvnni");
        needs!(matches!(self, Avx512Vnni | Avx512Bf16) => "avx512vnni");
        needs!(self == Avx512Bf16 => "avx512bf16");
        missing
    }

    /// NEON is part of the architecture, so nothing can be missing.
    #[cfg(target_arch = "aarch64")]
    pub(crate) fn missing_features(self) -> Vec<&'static str> {
        Vec::new()
    }
}
