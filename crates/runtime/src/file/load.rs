//! Chooses one of a function's variants for this machine, and makes its plan and its code ready to run.

use super::schema::{self, Convert, PlanRecord};
use super::{Callee, EntryRecord, File, Variant};
use crate::common::*;
use crate::execute::{BufferId, Code, InstructionSet, Open, Plan};
use crate::system::StandardFloats;

pub(crate) struct Loaded {
    pub instructions: InstructionSet,
    pub plan: Plan,
    pub callees: Vec<Callee>,
    pub code: Code,
}

impl File {
    /// The plan uses at most `threads` threads.
    pub(crate) fn load(&self, record: &EntryRecord, threads: usize) -> Result<Loaded> {
        InstructionSet::check_limit()?;
        // Converting a plan computes the tables of its FFTs.
        let _floats = StandardFloats::enter();
        let variant = best_variant(self, record, threads)?;
        let PlanRecord { plan, constants, kernels, callees, workspaces, bytes } =
            self.decoded(variant.plan)?;
        let mut plan: Plan = plan.convert()?;
        let fits = plan.dispatches().zip(workspaces).all(|(it, bytes)| it.work.workspace_bytes() <= bytes);
        let name = &self.name;
        require!(
            fits,
            unsupported!("{name} gives a routine less memory than this release needs; compile it again")
        );
        plan.constants = constants.into_iter().map(|span| self.tensor(span)).try_collect()?;
        let bytes = bytes.into_iter().map(|(buffer, bytes)| (BufferId(buffer), bytes)).collect();
        plan.open =
            record.shapes.clone().map(|shapes| Open { shapes, bytes, fits: Default::default() }.into());
        plan.limit_threads(threads);
        let symbols = self.decoded::<schema::Symbols>(variant.symbols)?.convert()?;
        let code = Code::load(self.bytes(variant.image)?, &symbols, &kernels)?;
        Ok(Loaded { instructions: variant.instructions(), plan, callees, code })
    }
}

impl Variant {
    pub(super) fn instructions(&self) -> InstructionSet {
        self.instructions.convert().expect("the executor has every instruction set of the format")
    }
}

/// Chooses the best instruction set, and of its plans the one for the fewest threads that are enough, or else for the most.
fn best_variant<'a>(file: &File, record: &'a EntryRecord, threads: usize) -> Result<&'a Variant> {
    let usable = record.variants.iter().filter(|variant| variant.instructions().is_usable());
    let merit = |it: &&Variant| {
        (it.instructions(), it.threads >= threads, std::cmp::Reverse(it.threads.abs_diff(threads)))
    };
    usable.max_by_key(merit).ok_or_else(|| {
        let sets = record.variants.iter().map(Variant::instructions);
        let (here, name) = (InstructionSet::HOST_ARCHITECTURE, &file.name);
        let Some(least) = sets.clone().filter(|set| set.architecture() == here).min() else {
            let theirs = sets.map(InstructionSet::architecture).unique().join(" and ");
            return unsupported!(
                "{name} has code only for {theirs}, and this CPU is {here}; compile it with `--target {here}`"
            );
        };
        let why = match &least.missing_features()[..] {
            [] => "TRACELO_ISA rules that out".into(),
            missing => format!("this CPU lacks {}", missing.join(", ")),
        };
        let best = InstructionSet::host().name();
        unsupported!("{name} needs at least {}, but {why}; compile it with `--target {best}`", least.name())
    })
}
