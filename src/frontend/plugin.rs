//! Arrays on their way to and from a PJRT plugin.

use std::sync::Arc;

use super::Array;
use super::array::Repr;
use super::sharding::{Placement, Sharding, Spread};
use crate::ir::{Function, Split};
use crate::runtime::pjrt::{self, Input};
use crate::{Module, Result};

/// An array on a plugin's devices.
pub(super) struct Resident {
    pub data: Arc<pjrt::Resident>,
    /// If it is on a mesh, so that what is computed from it is too.
    pub sharding: Option<Sharding>,
}

pub(super) struct PluginCode {
    code: pjrt::Executable,
    result_shardings: Vec<Sharding>,
}

impl PluginCode {
    pub fn compile(
        client: &pjrt::Client,
        module: &Module,
        entry: &str,
        placement: &Placement,
    ) -> Result<Self> {
        let (mut function, mut result_shardings) = (module.entry(entry)?.clone(), Vec::new());
        // Every input and result gets a definite sharding, or XLA would choose one without telling us. They are
        // those of our own runtime, where that needs no other mesh.
        if let Some(grid) = function.grids().into_iter().max_by_key(|grid| grid.size()) {
            let is_on_grid =
                |spread: &Spread| spread.splits.iter().flatten().all(|split| split.grid.axes == grid.axes);
            let spread = Spread::new(module, entry, placement)?.filter(is_on_grid);
            let Function { body, param_shardings, result_shardings: results, .. } = &mut function;
            for (side, (values, splits)) in
                [(&body.params, param_shardings), (&body.results, results)].into_iter().enumerate()
            {
                for (position, (&value, split)) in values.iter().zip(splits).enumerate() {
                    let chosen = spread.as_ref().and_then(|spread| spread.splits[side].get(position));
                    let chosen =
                        chosen.map(|chosen| Split { grid: grid.clone(), ..chosen.clone() }).or(split.take());
                    let chosen = chosen.unwrap_or_else(|| Split::replicated(&grid, body.ty(value).rank()));
                    *split = Some(Split::closed(&chosen.grid, chosen.dims.into_iter().map(|dim| dim.axes)));
                }
            }
            result_shardings
                .extend(spread.into_iter().flat_map(|spread| spread.outputs).map(|output| output.1));
        }
        Ok(Self { code: pjrt::Executable::compile(client, module.program()?, &function)?, result_shardings })
    }

    pub fn call(&self, inputs: Vec<Array>) -> Result<Vec<Array>> {
        let results = self.code.run(inputs.into_iter().map(input).collect::<Result<_>>()?)?;
        let wrap = |(position, data)| array(Arc::new(data), self.result_shardings.get(position));
        Ok(results.into_iter().enumerate().map(wrap).collect())
    }

    pub fn place(&self, position: usize, argument: Array) -> Result<Array> {
        Ok(array(self.code.place(position, input(argument.clone())?)?, argument.commitment()))
    }
}

fn input(array: Array) -> Result<Input> {
    match &array.repr {
        Repr::Resident(resident) => Ok(Input::Resident(resident.data.clone())),
        _ => array.into_argument().map(Input::Host),
    }
}

fn array(data: Arc<pjrt::Resident>, sharding: Option<&Sharding>) -> Array {
    Repr::Resident(Arc::new(Resident { data, sharding: sharding.cloned() })).into()
}
