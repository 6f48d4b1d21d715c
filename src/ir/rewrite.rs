//! A body that others may hold is never edited: a transformation writes a new one while it walks the old.

use super::body::ValueData;
use super::*;

/// Follows a walk over `source`, remembering what each of its values has become in another body.
pub(crate) struct Rewriter<'a> {
    pub source: &'a Body,
    images: Vec<Option<Value>>,
}

impl<'a> Rewriter<'a> {
    /// Starts a walk in which the source's parameters stand for `arguments`.
    pub fn new(source: &'a Body, arguments: &[Value]) -> Self {
        let mut rewriter = Self::unbound(source);
        rewriter.bind(&source.params, arguments);
        rewriter
    }

    /// Starts a walk in which the caller binds the parameters that it needs.
    pub fn unbound(source: &'a Body) -> Self {
        Self { source, images: vec![None; source.value_count()] }
    }

    pub fn bind(&mut self, old: &[Value], new: &[Value]) {
        debug_assert_eq!(old.len(), new.len());
        for (old, &new) in old.iter().zip(new) {
            self.images[old.index()] = Some(new);
        }
    }

    pub fn get(&self, old: Value) -> Value {
        self.images[old.index()].expect("a value is defined before it is used")
    }

    pub fn find(&self, old: Value) -> Option<Value> {
        self.images[old.index()]
    }

    pub fn all(&self, old: &[Value]) -> Values {
        let mut new = Values::from_slice(old);
        new.iter_mut().for_each(|value| *value = self.get(*value));
        new
    }

    /// The instruction's regions, capturing the new values.
    pub fn regions(&self, inst: &Inst) -> Vec<Region> {
        let recapture =
            |old: &Region| Region { body: old.body.clone(), captures: self.all(&old.captures).to_vec() };
        inst.regions.iter().map(recapture).collect()
    }

    /// Appends `inst` unchanged.
    pub fn copy(&mut self, out: &mut Builder, inst: &Inst) -> Values {
        self.copy_with(out, inst, self.regions(inst))
    }

    /// Appends `inst` with other regions of the same signatures.
    pub fn copy_with(&mut self, out: &mut Builder, inst: &Inst, regions: Vec<Region>) -> Values {
        out.location = inst.location.clone();
        let types = inst.results.iter().map(|&result| self.source.ty(result).clone());
        let results = out.append(inst.op.clone(), self.all(&inst.operands), regions, types);
        if !inst.attributes.is_empty() || inst.shardings.is_some() {
            out.annotate(inst.attributes.clone());
            out.shard(inst.shardings.clone());
        }
        self.bind(&inst.results, &results);
        results
    }

    /// Appends `function` in place of `inst`, applied to as many of its first inputs as it takes.
    pub fn inline(&self, out: &mut Builder, inst: &Inst, function: &Body) -> Values {
        let inputs: Values = inst.inputs().take(function.params.len()).map(|input| self.get(input)).collect();
        out.inline(function, &inputs)
    }

    pub fn results(&self) -> Values {
        self.all(&self.source.results)
    }
}

impl Builder {
    /// Appends the instructions of `body`, applied to `arguments`, and returns its results.
    pub fn inline(&mut self, body: &Body, arguments: &[Value]) -> Values {
        let location = self.location.clone();
        let mut rewriter = Rewriter::new(body, arguments);
        self.reserve(body.insts.len());
        for inst in &body.insts {
            rewriter.copy(self, inst);
        }
        self.location = location;
        rewriter.results()
    }
}

impl Body {
    /// A body with the same parameters, in which `rule` has had the chance to replace each instruction.
    ///
    /// The rule returns the instruction's new results, or `None` to keep it.
    pub fn rewrite<E>(
        &self,
        mut rule: impl FnMut(&mut Builder, &mut Rewriter, &Inst) -> Result<Option<Values>, E>,
    ) -> Result<Body, E> {
        let mut out = Builder::default();
        let params = out.params(self.types(&self.params));
        let mut rewriter = Rewriter::new(self, &params);
        out.reserve(self.insts.len());
        for inst in &self.insts {
            out.location = inst.location.clone();
            match rule(&mut out, &mut rewriter, inst)? {
                Some(results) => rewriter.bind(&inst.results, &results),
                None => drop(rewriter.copy(&mut out, inst)),
            }
        }
        Ok(out.finish(&rewriter.results()))
    }

    /// For each value, whether a result or an effect depends on it.
    pub fn live_values(&self) -> Vec<bool> {
        self.values_needed_for(self.results.iter().copied())
    }

    /// For each value, whether it depends on a parameter or on a symbol.
    pub fn variable_values(&self) -> Vec<bool> {
        let mut varies = vec![false; self.value_count()];
        self.params.iter().for_each(|param| varies[param.index()] = true);
        for inst in &self.insts {
            let any = matches!(inst.op, Op::Bounded(Bounded::Size(_)))
                || inst.inputs().any(|input| varies[input.index()]);
            inst.results.iter().for_each(|result| varies[result.index()] = any);
        }
        varies
    }

    /// For each value, how often it is returned or read by an instruction that is needed.
    pub fn live_readers(&self) -> Vec<usize> {
        let (live, mut readers) = (self.live_values(), vec![0; self.value_count()]);
        let reads = self.insts.iter().filter(|inst| inst.is_needed(&live)).flat_map(Inst::inputs);
        reads.chain(self.results.iter().copied()).for_each(|value| readers[value.index()] += 1);
        readers
    }

    /// For each value, whether one of `results` or an effect depends on it.
    pub fn values_needed_for(&self, results: impl Iterator<Item = Value>) -> Vec<bool> {
        let mut live = vec![false; self.value_count()];
        results.for_each(|result| live[result.index()] = true);
        for inst in self.insts.iter().rev() {
            if inst.is_needed(&live) {
                inst.inputs().for_each(|input| live[input.index()] = true);
            }
        }
        live
    }
}

impl Region {
    /// The region without its dead code, and without the captures that it then does not read.
    pub fn live(mut body: Body, mut captures: Vec<Value>) -> Self {
        let (live, captured) =
            (body.live_values(), body.params.split_off(body.params.len() - captures.len()));
        let mut is_read = captured.iter().map(|param| live[param.index()]);
        captures.retain(|_| is_read.next() == Some(true));
        body.params.extend(captured.iter().filter(|param| live[param.index()]));
        Self { body: remove_dead_code(body).into(), captures }
    }

    /// The region that captures `outer` instead of computing `inner`, which are all the results of some instructions.
    pub fn capturing(&self, inner: &[Value], outer: &[Value]) -> Self {
        let (body, mut out) = (&*self.body, Builder::default());
        let mut rewriter = Rewriter::new(body, &out.params(body.types(&body.params)));
        rewriter.bind(inner, &out.params(body.types(inner)));
        for inst in &body.insts {
            if inst.results.first().is_none_or(|&result| rewriter.find(result).is_none()) {
                rewriter.copy(&mut out, inst);
            }
        }
        Self::live(out.finish(&rewriter.results()), [&self.captures, outer].concat())
    }
}

impl Inst {
    pub fn is_needed(&self, live: &[bool]) -> bool {
        self.results.iter().any(|result| live[result.index()]) || self.has_effects()
    }
}

/// Drops the instructions of `body` that nothing needs, and numbers its values anew. Their regions are left as they are.
/// Every trace and derivative ends with this, so it moves the instructions where a rewrite would copy them.
pub(crate) fn remove_dead_code(mut body: Body) -> Body {
    let live = body.live_values();
    body.insts.retain(|inst| inst.is_needed(&live));
    let (mut old, mut values) = (std::mem::take(&mut body.values), Vec::with_capacity(live.len()));
    let mut numbers = vec![Value(u32::MAX); old.len()];
    let results =
        (0..).zip(&body.insts).flat_map(|(at, inst)| inst.results.iter().map(move |it| (it, Some(at))));
    for (value, inst) in body.params.iter().map(|param| (param, None)).chain(results) {
        numbers[value.index()] = Value(values.len() as u32);
        values.push(ValueData { ty: std::mem::replace(&mut old[value.index()].ty, Type::Token), inst });
    }
    let renumber = |values: &mut [Value]| values.iter_mut().for_each(|value| *value = numbers[value.index()]);
    (body.open, body.nesting) = (values.iter().any(|value| value.ty.is_open()), 0);
    for inst in &mut body.insts {
        renumber(&mut inst.operands);
        renumber(&mut inst.results);
        inst.regions.iter_mut().for_each(|region| renumber(&mut region.captures));
        body.open |= inst.holds_open();
        body.nesting = body.nesting.max(inst.nesting());
    }
    renumber(&mut body.params);
    renumber(&mut body.results);
    Body { values, ..body }
}

/// Facts about bodies, by identity, so that a callee with many callers is transformed once.
pub(crate) struct BodyCache<T>(FxHashMap<usize, (Arc<Body>, T)>);

impl<T> Default for BodyCache<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> BodyCache<T> {
    pub fn get(&self, body: &Arc<Body>) -> Option<&T> {
        self.0.get(&Arc::as_ptr(body).addr()).map(|(_, fact)| fact)
    }

    pub fn insert(&mut self, body: &Arc<Body>, fact: T) {
        // Holding the body keeps its address from being reused.
        self.0.insert(Arc::as_ptr(body).addr(), (body.clone(), fact));
    }
}
