//! A function with symbolic shapes, compiled for each combination of shapes that it meets.

use super::device::Placement;
use super::{Compilation, CompileOptions};
use crate::common::*;
use crate::ir::*;
use crate::passes::specialized;

pub(crate) struct ShapeCache {
    program: Program,
    options: CompileOptions,
    /// The compilations, from the least to the most recently used.
    compiled: Mutex<Vec<Arc<Compilation>>>,
}

impl ShapeCache {
    pub fn new(program: &Program, options: &CompileOptions) -> Self {
        Self { program: program.clone(), options: options.clone(), compiled: Mutex::default() }
    }

    pub fn get(&self, inputs: &[TensorType]) -> Result<Arc<Compilation>> {
        if let Some(found) = Self::touch(&mut self.compiled.lock(), inputs) {
            return Ok(found);
        }
        // No lock is held while compiling. Threads that meet a new shape at once each compile it, and one result is
        // kept.
        let program = specialized(&self.program, &self.options.entry, Some(inputs))?;
        let made = Arc::new(Compilation::new(&program, &Placement::default(), &self.options)?);
        let mut compiled = self.compiled.lock();
        let kept = Self::touch(&mut compiled, inputs).unwrap_or_else(|| compiled.push_mut(made).clone());
        let excess = compiled.len().saturating_sub(self.options.cached_shapes);
        compiled.drain(..excess);
        Ok(kept)
    }

    fn touch(compiled: &mut [Arc<Compilation>], inputs: &[TensorType]) -> Option<Arc<Compilation>> {
        let position = compiled.iter().rposition(|it| it.input_types == inputs)?;
        compiled[position..].rotate_left(1);
        compiled.last().cloned()
    }

    pub fn latest(&self) -> Option<Arc<Compilation>> {
        self.compiled.lock().last().cloned()
    }

    pub fn len(&self) -> usize {
        self.compiled.lock().len()
    }
}
