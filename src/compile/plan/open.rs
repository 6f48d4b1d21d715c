//! The steps whose sizes are formulas, which the runtime fits to each call.

use super::PlanBuilder;
use super::steps::{BodyPlanner, Leaves};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::execute::{Allocation, BufferId, Dispatch, Measure, OpenDispatch, Step};
use tracelo_runtime::tensor::Formula;

impl PlanBuilder {
    /// Adds a buffer for the values of the first `count` symbols.
    pub(super) fn symbol_table(&mut self, count: usize) -> Option<BufferId> {
        (count > 0).then(|| self.allocate(count * size_of::<i64>(), Allocation::Symbols))
    }

    /// Whether anything in a step is known only in a call.
    pub(super) fn varies(&self, step: &Step) -> bool {
        let is_fitted = |step: &Step| matches!(step, Step::Measure(_)) || is_open(std::slice::from_ref(step));
        !self.known_symbols.is_empty()
            && (step.flattened().into_iter().any(is_fitted)
                || step.mentions().iter().any(|it| self.sizes.contains_key(&it.0)))
    }

    /// Returns the size of each buffer that varies, apart from those that a measure has.
    pub(super) fn formulas_of_bytes(&self) -> Vec<(BufferId, Formula)> {
        let own =
            self.sizes.iter().filter(|it| !matches!(self.buffers[it.0.0].allocation, Allocation::Measured));
        let known = own.filter(|it| {
            !it.1.mentions(&|number| {
                self.table.is_none_or(|table| number * size_of::<i64>() >= self.bytes(table))
            })
        });
        known.map(|(&buffer, size)| (buffer, size.formula())).sorted_by_key(|it| it.0).collect()
    }
}

/// Whether the runtime groups these steps' dispatches.
pub(super) fn is_open(steps: &[Step]) -> bool {
    steps.iter().flat_map(Step::dispatches).any(|dispatch| dispatch.open.is_some())
}

/// Leaves the grouping of these steps to the runtime, and has their dispatches run only where `test` is not zero.
pub(super) fn open(steps: &mut [Step], test: &Size) {
    for step in steps {
        let Step::Group(group) = step else { continue };
        for dispatch in &mut group.dispatches {
            let mut numbers =
                dispatch.open.take().map_or_else(|| fixed_numbers(dispatch), Arc::unwrap_or_clone);
            if *test != 1 {
                numbers.rows = Formula::Product(vec![numbers.rows, test.formula()]);
            }
            dispatch.open = Some(numbers.into());
        }
    }
}

fn fixed_numbers(&Dispatch { rows, grain, cost, ref uses, .. }: &Dispatch) -> OpenDispatch {
    let number = |number: usize| Size::from(number).formula();
    let localities = uses.iter().map(|used| number(used.locality)).collect();
    OpenDispatch { rows: number(rows), grain, cost: number(cost), localities }
}

impl BodyPlanner<'_> {
    pub(super) fn measure(&mut self, inst: &Inst, symbol: &Size, requirements: &[Requirement]) -> Result<()> {
        let number = symbol.as_symbol().expect("a measure has a symbol");
        let known = &mut self.plan.known_symbols;
        known.resize(known.len().max(number + 1), Size::ZERO);
        known[number] = symbol.clone();

        let (outputs, table) = (self.fresh(&inst.results), self.plan.symbol_table(number + 1));
        let (first_local, outer) = (self.plan.buffers.len(), std::mem::replace(&mut self.plan.table, table));
        let steps = self.arm(inst, &inst.regions[0], &[], &outputs);
        self.plan.table = outer;
        let (steps, plan) = (steps?, &mut *self.plan);
        let is_local = |it: &BufferId| {
            it.0 >= first_local && matches!(plan.buffers[it.0].allocation, Allocation::Nowhere)
        };
        let locals = steps.iter().flat_map(Step::mentions).map(|it| it.0).filter(is_local).unique();
        let locals = locals.map(|buffer| (buffer, plan.size(buffer).formula())).collect_vec();
        locals.iter().for_each(|local| plan.buffers[local.0.0].allocation = Allocation::Measured);

        let (count, table) = (self.leaves(inst.inputs().take(1))[0], table.expect("there is a symbol"));
        let (conditions, threads) =
            (requirements.iter().map(Requirement::condition).collect(), self.plan.threads);
        let measure = Measure {
            count,
            symbol: number,
            range: symbol.range().into(),
            table,
            steps,
            locals,
            conditions,
            threads,
            fits: Default::default(),
        };
        self.steps.push(Step::Measure(measure.into()));
        self.bind(&inst.results, &outputs);
        Ok(())
    }

    /// Returns buffers that hold the block of a stored value that has these sizes, and nothing else.
    pub(super) fn conformed(&mut self, value: Value, sizes: &[Size], location: &Location) -> Leaves {
        if self.has_sizes(value, sizes) {
            return self.leaves([value].into_iter()).into();
        }
        let out = self.plan.temporary(sizes.iter().product::<Size>() * self.body.tensor(value).dtype.size());
        self.generate_value(value, location, |builder| builder.block(value, sizes, out));
        [out].into()
    }

    pub(super) fn has_sizes(&self, value: Value, sizes: &[Size]) -> bool {
        (self.limits.is_empty() && !sizes.iter().any(Size::varies))
            || *self.limits.stored(self.body, value) == *sizes
    }

    /// Returns the buffers of some values, each with the sizes that are needed of the value beside it.
    pub(super) fn conformed_to(
        &mut self,
        values: &[Value],
        others: &[Value],
        location: &Location,
    ) -> Vec<BufferId> {
        let conformed =
            |(&value, &other)| self.conformed(value, &self.limits.needed(self.body, other), location);
        values.iter().zip(others).flat_map(conformed).collect()
    }

    /// Returns the buffers of an instruction's inputs. They are whole, apart from the leading axes that have these sizes.
    pub(super) fn batches(&mut self, inst: &Inst, batch: &[Size]) -> Vec<BufferId> {
        let conformed = |input: Value| {
            let sizes = [batch, &crate::compile::nest::whole(self.body, input)[batch.len()..]].concat();
            self.conformed(input, &sizes, &inst.location)
        };
        inst.inputs().flat_map(conformed).collect()
    }

    /// Makes `value` a second name for the buffers of `original`.
    pub(super) fn rename(&mut self, value: Value, original: Value) {
        if !self.limits.is_empty() {
            self.limits.stored.insert(value, self.limits.stored(self.body, original));
        }
        self.bind(&[value], &self.leaves([original].into_iter()));
    }
}
