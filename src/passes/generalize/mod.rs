//! Turns traces of one function at several batch sizes into one body for a symbolic size `b`.
//!
//! Tracing knows only static shapes, so the body is a [guess](guess) from three traces. The guess is then compared with
//! the trace at each size that is to be accepted, and the body asserts that `b` is one of the sizes at which they
//! agreed.
//!
//! ```mlir
//! %b = stablehlo.get_dimension_size %x, dim = 0
//! stablehlo.custom_call @shape_assertion(%b >= 8 and %b <= 1024)
//! ```

mod equivalence;
mod guess;

use self::guess::{Line, Purpose, Traces, generalize, lines};
use super::refine_shapes::refined;
use super::{Pass, run_on_body};
use crate::common::*;
use crate::ir::*;

/// The sizes that the guess is made from. They are primes, so that they equal no other extent by chance.
pub(crate) const GUESSED_SIZES: [usize; 3] = [13, 211, 4099];

/// The most separate ranges of accepted sizes. A function that needs more is not uniform enough to export.
const MOST_RUNS: usize = 8;

pub(super) struct Generalized {
    /// The function at [`GUESSED_SIZES`].
    traces: Traces<Arc<Body>>,
    /// The position of a parameter whose leading extent is the size.
    batched: usize,
    guess: Structure,
    /// The first and the last size of each range in which the guess is right.
    runs: Vec<[usize; 2]>,
    /// Whether the guess was right for the size that was checked last.
    is_in_run: bool,
}

impl Generalized {
    pub fn new(traces: Traces<Arc<Body>>, batched: usize) -> Result<Self> {
        let guess = generalize(traces.each_ref().map(|it| &**it), GUESSED_SIZES, batched, Purpose::Export)?;
        Ok(Self { traces, batched, guess: Structure(guess.into()), runs: Vec::new(), is_in_run: false })
    }

    /// Compares the guess with the function's `trace` at `size`, and returns whether they agree. Sizes must be checked
    /// in ascending order. If they agreed at the previous size too, all the sizes in between are accepted.
    pub fn check(&mut self, size: usize, trace: Option<&Body>) -> Result<bool> {
        let is_right = trace.is_some_and(|trace| {
            self.has_instance(size, trace) || self.computes_the_same(size, trace).unwrap_or(false)
        });
        match (is_right, self.runs.last_mut()) {
            (true, Some([_, last])) if self.is_in_run => *last = size,
            (true, _) => self.runs.push([size, size]),
            (false, _) => {}
        }
        self.is_in_run = is_right;
        let uneven =
            || cannot(format!("the function takes other steps at all but the sizes {}, ...", self.sizes()));
        require!(self.runs.len() <= MOST_RUNS, uneven());
        Ok(is_right)
    }

    /// Whether guessing again, with `trace` in place of the first trace, gives the same body.
    fn has_instance(&self, size: usize, trace: &Body) -> bool {
        let ([_, second, third], [_, sizes @ ..]) = (&self.traces, GUESSED_SIZES);
        let again =
            generalize([trace, second, third], [size, sizes[0], sizes[1]], self.batched, Purpose::Export);
        again.is_ok_and(|again| Structure(again.into()) == self.guess)
    }

    /// Compares more leniently than `has_instance`, because tracing leaves out ops that do nothing at some sizes, such
    /// as a broadcast to size 1.
    fn computes_the_same(&self, size: usize, trace: &Body) -> Result<bool> {
        let at_this_size = |traces, sizes| {
            let general =
                Function::new("main", generalize(traces, sizes, self.batched, Purpose::Comparison)?);
            let params = trace.types(&trace.params);
            let fits = Type::Tuple(general.param_types().into()).admits(&Type::Tuple(params.clone().into()));
            require!(fits, cannot("the arguments depend on it"));
            run_on_body(&[Pass::Fold], &refined(&general, params)?.body)
        };
        let guessed = at_this_size(self.traces.each_ref().map(|it| &**it), GUESSED_SIZES)?;
        Ok(equivalence::is_equivalent(&guessed, &*at_this_size([trace; 3], [size, size + 1, size + 2])?))
    }

    fn sizes(&self) -> String {
        let run = |&[first, last]: &[usize; 2]| {
            if first == last { first.to_string() } else { format!("{first} to {last}") }
        };
        self.runs.iter().map(run).join(", ")
    }

    /// The extents of each parameter, or of each result.
    pub fn extents(&self, side: fn(&Body) -> &[Value]) -> Result<Vec<Vec<Line>>> {
        let shapes = |position: usize| self.traces.each_ref().map(|body| body.shape(side(body)[position]));
        (0..side(&self.traces[0]).len()).map(|position| lines(GUESSED_SIZES, shapes(position))).collect()
    }

    /// Returns the guess, preceded by assertions that its arguments agree on `b`, and that `b` is an accepted size.
    pub fn guarded(&self, advice: &str) -> Result<Body> {
        let never_right = || cannot("the function takes other steps at each size that was checked");
        require!(!self.runs.is_empty(), never_right());
        let (guess, mut b) = (&*self.guess.0, Builder::default());
        let params = b.params(guess.types(&guess.params));
        let size = b.extent(params[self.batched], 0);
        for (position, lines) in self.extents(|body| &body.params)?.into_iter().enumerate() {
            for (axis, line) in lines.into_iter().enumerate().filter(|(_, line)| line.known().is_none()) {
                let (given, expected) = (b.extent(params[position], axis), line.at(&mut b, size));
                let holds = b.compare(Direction::Eq, given, expected);
                let message =
                    format!("axis {axis} of input {position} must be {line}, but is {{0}} where b is {{1}}");
                assert(&mut b, holds, &[given, size], &message);
            }
        }
        let mut is_accepted = b.scalar(DType::Bool, 0.0);
        for run in &self.runs {
            let [first, last] = run.map(|end| b.scalar(DType::I32, end as f64));
            let ends = [b.compare(Direction::Ge, size, first), b.compare(Direction::Le, size, last)];
            let is_inside = b.binary(BinaryOp::And, ends[0], ends[1]);
            is_accepted = b.binary(BinaryOp::Or, is_accepted, is_inside);
        }
        let message =
            format!("b is {{0}}, but the export is known to be right only for {}{advice}", self.sizes());
        assert(&mut b, is_accepted, &[size], &message);
        let results = b.inline(guess, &params);
        Ok(b.finish(&results))
    }
}

/// Emits a shape assertion. In `message`, `{0}` stands for the first of `values`.
fn assert(b: &mut Builder, holds: Value, values: &[Value], message: &str) {
    let call = CustomCall { has_side_effect: true, ..CustomCall::pure("shape_assertion", Vec::new()) };
    // The call is deferred, so that `refine-shapes` evaluates it once the size is known.
    let deferred = Deferred { meaning: Meaning::Op(Op::CustomCall(call.into())), results: Vec::new() };
    b.emit_with(Op::Deferred(deferred.into()), &[&[holds], values].concat(), Vec::new());
    b.annotate(vec![("error_message".into(), format!("{message:?}").into())]);
}

fn cannot(why: impl fmt::Display) -> Error {
    unsupported!("the leading axis cannot be symbolic: {why}")
}
