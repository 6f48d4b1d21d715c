//! Writes a body, one typed instruction at a time.

use super::body::ValueData;
use super::*;

/// A body under construction. The builder dereferences to that body, which has the types and definitions so far.
#[derive(Debug, Default, derive_more::Deref)]
pub(crate) struct Builder {
    #[deref]
    body: Body,
    /// The location that each new instruction gets.
    pub location: Location,
}

impl Builder {
    pub fn at(location: Location) -> Self {
        Self { body: Body::default(), location }
    }

    /// Makes room for `count` more instructions. They are large, so moving them all as a body grows is costly.
    pub fn reserve(&mut self, count: usize) {
        self.body.insts.reserve(count);
        self.body.values.reserve(count);
    }

    /// Adds a parameter; this may happen at any time, as captures are discovered.
    pub fn param(&mut self, ty: impl Into<Type>) -> Value {
        let value = self.new_value(ty.into(), None);
        self.body.params.push(value);
        value
    }

    pub fn params(&mut self, types: impl IntoIterator<Item = Type>) -> Vec<Value> {
        types.into_iter().map(|ty| self.param(ty)).collect()
    }

    /// Appends an op if its constraints hold.
    pub fn try_emit(
        &mut self,
        op: Op,
        operands: &[Value],
        regions: Vec<Region>,
    ) -> Result<Values, TypeError> {
        // Nearly every op has one or two operands, and collecting their types would cost as much as inferring.
        let results = match *operands {
            [x] => infer(&op, &[self.ty(x)], &regions),
            [x, y] => infer(&op, &[self.ty(x), self.ty(y)], &regions),
            _ => infer(&op, &operands.iter().map(|&operand| self.ty(operand)).collect_vec(), &regions),
        }?;
        Ok(self.append(op, Values::from_slice(operands), regions, results))
    }

    /// Appends an op that the compiler itself has created, so a broken constraint is our bug.
    #[track_caller]
    pub fn emit_with(&mut self, op: Op, operands: &[Value], regions: Vec<Region>) -> Values {
        match self.try_emit(op, operands, regions) {
            Ok(results) => results,
            Err(error) => panic!("the compiler built an ill-typed op: {error}"),
        }
    }

    /// [`Self::emit_with`] for an op with one result and no regions.
    #[track_caller]
    pub fn emit(&mut self, op: Op, operands: &[Value]) -> Value {
        self.emit_with(op, operands, Vec::new())[0]
    }

    /// Appends an op whose result types are already known to be right.
    pub fn append(
        &mut self,
        op: Op,
        operands: Values,
        regions: Vec<Region>,
        result_types: impl IntoIterator<Item = Type>,
    ) -> Values {
        let position = Some(self.body.insts.len() as u32);
        let mut results = Values::new();
        result_types.into_iter().for_each(|ty| results.push(self.new_value(ty, position)));
        let location = self.location.clone();
        let inst = Inst {
            op,
            operands,
            regions,
            results: Values::from_slice(&results),
            location,
            attributes: Vec::new(),
            shardings: None,
        };
        self.body.effects |= inst.has_effects();
        self.body.open |= inst.holds_open();
        self.body.symbolic |= inst.holds_symbolic();
        self.body.nesting = self.body.nesting.max(inst.nesting());
        self.body.insts.push(inst);
        results
    }

    /// Sets the uninterpreted attributes of the newest instruction.
    pub fn annotate(&mut self, attributes: Attributes) {
        self.body.insts.last_mut().expect("an instruction to annotate").attributes = attributes;
    }

    /// Sets the shardings of the newest instruction's results.
    pub fn shard(&mut self, shardings: Option<Arc<[TensorSharding]>>) {
        self.body.insts.last_mut().expect("an instruction to shard").shardings = shardings;
    }

    pub fn finish(mut self, results: &[Value]) -> Body {
        self.body.results = results.to_vec();
        self.body
    }

    fn new_value(&mut self, ty: Type, inst: Option<u32>) -> Value {
        self.body.open |= ty.is_open();
        self.body.symbolic |= ty.as_tensor().is_some_and(|ty| is_symbolic(&ty.shape));
        self.body.values.push(ValueData { ty, inst });
        Value(self.body.values.len() as u32 - 1)
    }
}
