//! Proves that values in a manual computation are the same on all the devices along a mesh axis.

use crate::ir::*;

/// The first result that its sharding declares the same along a manual axis, though it may differ, and that axis.
pub(crate) fn unproven_replication(manual: &Manual, body: &Body) -> Option<(usize, usize)> {
    manual.axes.iter().filter(|&&axis| manual.mesh.axes[axis].1 > 1).find_map(|&axis| {
        let is_split = |sharding: &TensorSharding| sharding.axes().contains(&axis);
        let inputs = manual.inputs.iter().map(is_split).collect_vec();
        let mut along = Along { lines: manual.mesh.groups(&[axis]), known: FxHashMap::default() };
        let results = along.body(body, inputs);
        let position =
            results.iter().zip(&manual.outputs).position(|(&varies, it)| varies && !is_split(it))?;
        Some((position, axis))
    })
}

/// Follows which values may vary along one axis.
struct Along {
    /// The devices that differ only along it.
    lines: Vec<Vec<i64>>,
    known: FxHashMap<(*const Body, Vec<bool>), Vec<bool>>,
}

fn either(a: &[bool], b: &[bool]) -> Vec<bool> {
    a.iter().zip(b).map(|(a, b)| a | b).collect()
}

impl Along {
    fn body(&mut self, body: &Body, params: Vec<bool>) -> Vec<bool> {
        let key = (std::ptr::from_ref(body), params);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let mut varies = vec![false; body.value_count()];
        body.params.iter().zip(&key.1).for_each(|(param, &flag)| varies[param.index()] = flag);
        for inst in &body.insts {
            let results = self.inst(body, inst, &varies);
            inst.results.iter().zip(results).for_each(|(result, flag)| varies[result.index()] = flag);
        }
        let results = body.results.iter().map(|result| varies[result.index()]).collect_vec();
        self.known.entry(key).or_insert(results).clone()
    }

    fn inst(&mut self, body: &Body, inst: &Inst, varies: &[bool]) -> Vec<bool> {
        let of = |values: &[Value]| values.iter().map(|value| varies[value.index()]).collect_vec();
        let (operands, all) = (of(&inst.operands), |flag: bool| vec![flag; inst.results.len()]);
        let mut region = |index: usize, arguments: &[bool]| {
            let Region { body, captures } = &inst.regions[index];
            self.body(body, [arguments, &of(captures)].concat())
        };
        match &inst.op {
            Op::While => {
                let mut carry = operands;
                loop {
                    let next = either(&either(&carry, &region(1, &carry)), &all(region(0, &carry)[0]));
                    if next == carry {
                        return carry;
                    }
                    carry = next;
                }
            }
            Op::If | Op::Case => {
                (0..inst.regions.len()).fold(all(operands[0]), |found, it| either(&found, &region(it, &[])))
            }
            Op::Call { .. } | Op::Composite(_) | Op::Fusible(_) | Op::Manual(_) | Op::Derivative(_)
                if !inst.regions.is_empty() =>
            {
                region(0, &operands)
            }
            Op::OptimizationBarrier => operands,
            Op::Collective(collective) => all(self.collective(collective, operands.contains(&true))),
            Op::DynamicSlice { .. } if let Some(table) = own_entries(body, inst) => {
                all(!self.is_uniform(|device| table.get(device as usize)))
            }
            _ => all(inst.inputs().any(|input| varies[input.index()])
                || inst.has_effects()
                || inst.find_op(Op::depends_on_device).is_some()),
        }
    }

    fn is_uniform<T: PartialEq>(&self, of_device: impl Fn(i64) -> T) -> bool {
        self.lines.iter().all(|line| line.iter().map(|&device| of_device(device)).all_equal())
    }

    /// Whether the results may vary.
    fn collective(&self, collective: &Collective, operands_vary: bool) -> bool {
        let lines: FxHashMap<i64, usize> = self
            .lines
            .iter()
            .enumerate()
            .flat_map(|(at, line)| line.iter().map(move |&it| (it, at)))
            .collect();
        // Two devices give the same if they are one, or lie on a line along which nothing varies.
        let source = |device: &i64| (lines.get(device), operands_vary.then_some(*device));
        let group = |device: i64| collective.groups.iter().find(|group| group.contains(&device));
        let sources = |device| group(device).map(|group| group.iter().map(source).collect_vec());
        !(collective.lists_partitions()
            && match collective.kind {
                CollectiveKind::AllReduce | CollectiveKind::AllGather { .. } => self.is_uniform(sources),
                CollectiveKind::Permute => self.is_uniform(|device| {
                    collective.groups.iter().find(|pair| pair[1] == device).map(|pair| source(&pair[0]))
                }),
                _ => self.is_uniform(|device| {
                    (sources(device), group(device).map(|group| group.iter().position(|&it| it == device)))
                }),
            })
    }
}

/// The table, if this is what [`Builder::own_entry`] writes.
fn own_entries(body: &Body, inst: &Inst) -> Option<Vec<i64>> {
    let &[table, index] = &inst.operands[..] else { return None };
    match (&body.definition(table)?.op, &body.definition(index)?.op) {
        (Op::Constant(table), Op::PartitionId)
            if table.ty().dtype == DType::I64 && body.shape(inst.result()) == [1] =>
        {
            Some(table.to_tensor().ok()?.elements().to_vec())
        }
        _ => None,
    }
}
