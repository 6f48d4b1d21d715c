//! The machines that a file is made for.

use crate::common::*;
use tracelo_runtime::execute::InstructionSet;

/// A machine with a count in between takes the next plan, and leaves some of its threads out.
const THREAD_COUNTS: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];

#[derive(Clone, Debug)]
pub(crate) struct Targets {
    /// The instruction sets, in order. There is at least one.
    pub sets: Vec<InstructionSet>,
    /// The counts of threads to plan for. An empty list stands for the usual ones.
    pub threads: Vec<usize>,
}

/// This CPU, and every lesser one of its architecture.
impl Default for Targets {
    fn default() -> Self {
        Self {
            sets: InstructionSet::ALL.into_iter().filter(|set| set.is_usable()).collect(),
            threads: Vec::new(),
        }
    }
}

impl Targets {
    pub fn named(names: &[impl AsRef<str>]) -> Result<Self> {
        let sets: Vec<_> = names.iter().map(|name| sets_named(name.as_ref())).flatten_ok().try_collect()?;
        let sets = sets.into_iter().sorted().dedup().collect_vec();
        Ok(if sets.is_empty() { Self::default() } else { Self { sets, threads: Vec::new() } })
    }

    /// Returns the counts of threads to plan for, in increasing order, for a function that may use `most` of them.
    pub fn thread_counts(&self, most: Option<usize>) -> Vec<usize> {
        let usual = [&THREAD_COUNTS[..], &[rayon::current_num_threads()]].concat();
        let counts = if self.threads.is_empty() { &usual } else { &self.threads }.iter().copied();
        counts.map(|count| count.min(most.unwrap_or(usize::MAX)).max(1)).sorted().dedup().collect()
    }
}

/// Looks up the name of an instruction set, an architecture, a level of x86-64, or one of Rust's targets.
fn sets_named(name: &str) -> Result<Vec<InstructionSet>> {
    let all_of = |architecture| {
        InstructionSet::ALL.into_iter().filter(|set| set.architecture() == architecture).collect()
    };
    Ok(match name {
        "native" => vec![InstructionSet::host()],
        "x86-64-v3" => vec![InstructionSet::Avx2],
        "x86-64-v4" => vec![InstructionSet::Avx512],
        "x86-64" | "x86_64" | "x86_64-unknown-linux-gnu" => all_of("x86-64"),
        "aarch64" | "arm64" | "aarch64-unknown-linux-gnu" => all_of("aarch64"),
        _ => vec![InstructionSet::ALL.into_iter().find(|set| set.name() == name).ok_or_else(|| {
            let sets = InstructionSet::ALL.map(InstructionSet::name).join(", ");
            invalid!("unknown target {name:?}; the targets are x86-64, aarch64, native, {sets}")
        })?],
    })
}

/// Returns the set with the same vectors, but without the instructions for products of narrow numbers.
pub(super) fn plain(set: InstructionSet) -> InstructionSet {
    InstructionSet::ALL.into_iter().find(|other| other.isa() == set.isa()).unwrap_or(set)
}
