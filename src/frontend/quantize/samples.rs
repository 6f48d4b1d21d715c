//! Runs a module on sample inputs, and keeps the rows that each of its weights multiplies.

use super::{QuantizeOptions, Weight};
use crate::CompileOptions;
use crate::frontend::common::*;
use crate::frontend::{Executable, Module, concatenate};
use crate::host::HostFunction;
use crate::ir::*;
use crate::passes::weight_uses::{WeightRewrite, WeightUse, rewrite_weights};
use crate::passes::{patches, specialized};

/// A matrix keeps at most this many rows, shared evenly among the samples.
const MOST_ROWS: usize = 4096;

/// By the numbers of a weight and of its layer: some rows as they are, and as the quantized module would round them.
type Rows = FxHashMap<(usize, usize), Vec<[Array; 2]>>;

pub(super) struct Samples {
    rows: Rows,
    /// What the module gives for each sample.
    pub results: Vec<Vec<Array>>,
}

impl Samples {
    pub(super) fn of(program: &Program, weights: &[Weight], options: &QuantizeOptions) -> Result<Self> {
        let (rows, mut executables) = (Arc::<Mutex<Rows>>::default(), FxHashMap::default());
        let mut run = |inputs: &Vec<Array>| {
            let types: Vec<TensorType> = inputs.iter().map(|input| input.ty().cloned()).try_collect()?;
            if !executables.contains_key(&types) {
                let fixed = specialized(program, "main", Some(&types))?;
                let watched = rewrite_weights(&fixed, &mut Watching { weights, options, rows: &rows })?;
                executables.insert(
                    types.clone(),
                    Executable::compile(&Module::from_program(watched), &CompileOptions::default())?,
                );
            }
            executables[&types].call(inputs.clone())
        };
        let numbered =
            |(number, inputs)| run(inputs).map_err(|error| error.within(&format!("sample {number}")));
        let results = options.samples.iter().enumerate().map(numbered).try_collect()?;
        Ok(Self { rows: std::mem::take(&mut rows.lock()), results })
    }

    pub(super) fn rows(&self, weight: usize, layer: usize) -> Option<[Array; 2]> {
        let all = self.rows.get(&(weight, layer))?;
        Some([0, 1].map(|which| concatenate(all.iter().map(|it| &it[which]), 0)))
    }
}

struct Watching<'a> {
    weights: &'a [Weight],
    options: &'a QuantizeOptions,
    rows: &'a Arc<Mutex<Rows>>,
}

impl WeightRewrite for Watching<'_> {
    fn before_use(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        operands: &mut [Value],
        used: &WeightUse,
    ) -> Result<()> {
        let (number, [layers, _, depth]) =
            (self.weights.iter().position(|it| it.matrices == used.matrices), used.matrices.shape());
        let (Some(number), Some((side, axes))) = (number, &used.input) else { return Ok(()) };
        let x = operands[*side];
        let Some(ty) = b.ty(x).as_tensor().filter(|ty| ty.len() > 0).cloned() else { return Ok(()) };
        let image = match &inst.op {
            Op::Convolution(conv) if conv.window.iter().all(|axis| !axis.reversed) => Some(conv),
            Op::DotGeneral(_) => None,
            _ => return Ok(()),
        };
        let order =
            (0..ty.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect_vec();
        let share = MOST_ROWS.div_ceil(self.options.samples.len());
        let as_rows = |b: &mut Builder, x: Value| {
            let mut rows = b.transpose(x, &order);
            if let Some(conv) = image {
                let result = infer(&inst.op, &[b.ty(x), b.ty(operands[1])], &[]).ok()?.remove(0);
                rows = patches(b, conv, rows, 0, &result.as_tensor().filter(|ty| ty.len() > 0)?.shape);
            }
            let count = b.tensor(rows).len() / depth;
            let (matrix, strides) = (b.reshape(rows, &[count, depth]), [count.div_ceil(share), 1][..].into());
            let some = b.emit(
                Op::Slice { starts: [0, 0][..].into(), limits: [count, depth][..].into(), strides },
                &[matrix],
            );
            Some(b.convert(some, DType::F32))
        };
        let rounded = self.options.rounded_input(b, x, axes)?;
        let Some(seen) =
            [x, rounded].into_iter().dedup().map(|it| as_rows(b, it)).collect::<Option<Vec<_>>>()
        else {
            return Ok(());
        };

        let kept = self.rows.clone();
        let keep = move |operands: &[Array]| {
            let layer = operands[0].astype(DType::I64).item::<i64>()?.clamp(0, layers as i64 - 1) as usize;
            let mut kept = kept.lock();
            let own = kept.entry((number, layer)).or_default();
            // A loop may use one matrix any number of times.
            if own.iter().map(|it| it[0].shape()[0]).sum::<usize>() < MOST_ROWS {
                own.push([operands[1].clone(), operands[operands.len() - 1].clone()]);
            }
            Ok(Vec::new())
        };
        let function = Some(HostFunction::new(keep).handle());
        let callback = Callback {
            kind: CallbackKind::Debug,
            ordered: true,
            batching: None,
            results: Vec::new(),
            device: None,
            function,
        };
        let layer = used.layer.unwrap_or_else(|| b.scalar(DType::I32, 0.0));
        b.emit_with(Op::Callback(callback.into()), &[&[layer], &seen[..]].concat(), Vec::new());
        Ok(())
    }
}
