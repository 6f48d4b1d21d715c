//! The steps that run a function, and the memory that they use.
//!
//! These types and the routines' are free to change: a compiled file has [records of its own](crate::file).

use std::borrow::Cow;
use std::sync::Arc;

use super::Activity;
use super::fit::{Measure, Open, OpenDispatch, OpenRoutine, Tuning};
use super::routines::{Depthwise, Fft, Gemm, Linalg, QuantizedProduct, Rank, Transpose, Winograd};
use crate::error::Location;
use crate::tensor::{Tensor, TensorType};

/// The position of a buffer in [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub buffers: Vec<Slot>,
    /// The tensors in the function's results, with tuples flattened.
    pub results: Vec<(BufferId, TensorType)>,
    pub arena_bytes: usize,
    pub threads: usize,
    pub constants: Vec<Tensor>,
    pub tuning: Tuning,
    /// If the function has symbolic extents, what fits the plan to a call. Its own numbers are then bounds.
    pub open: Option<Box<Open>>,
    /// The value of each symbol, in a plan that has been fitted.
    pub symbols: Vec<i64>,
    /// If the plan has been fitted for a [`Measure`], the offset of each of its own buffers in its arena.
    pub measured: Option<Vec<(BufferId, usize)>>,
}

#[derive(Clone, Debug)]
pub struct Slot {
    pub bytes: usize,
    pub allocation: Allocation,
}

/// Where a buffer is.
#[derive(Clone, Debug)]
pub enum Allocation {
    /// The buffer has no memory of its own: it was merged into another, lives on a native loop's stack, or exists only
    /// a block at a time.
    Nowhere,
    Arena {
        offset: usize,
    },
    /// Each thread that runs an [`Iteration`] has its own copy.
    Iteration,
    /// The buffer is in the arena of a [`Measure`].
    Measured,
    /// The buffer is [`Plan::symbols`], from which kernels compute their extents and strides.
    Symbols,
    /// The buffer is allocated for each call, and handed to the caller.
    Result,
    /// The tensor at this position among the flattened arguments, read only.
    Argument(usize),
    /// The argument at this position, which the plan may overwrite.
    Donated(usize),
    /// The plan's constant at this position.
    Constant(usize),
}

#[derive(Clone, Debug)]
pub enum Step {
    Group(Group),
    Copy {
        from: BufferId,
        to: BufferId,
    },
    Loop(Loop),
    Waves(Box<Waves>),
    Measure(Box<Measure>),
    /// Runs the branch whose position is the selector's value, or the last if there is none.
    Branch {
        selector: BufferId,
        branches: Vec<Vec<Step>>,
    },
    /// Calls a callback, a custom call or the interpreter. Whoever runs the plan knows the callees by number.
    Call {
        callee: usize,
        inputs: Vec<BufferId>,
        outputs: Vec<BufferId>,
    },
}

/// Dispatches that run one after the other on a block of rows, while it is in cache, then on the next block.
#[derive(Clone, Debug)]
pub struct Group {
    pub dispatches: Vec<Dispatch>,
    /// The group's rows, whose count divides that of every dispatch.
    pub rows: usize,
    pub block: usize,
    /// How many threads share the blocks.
    pub threads: usize,
    /// A buffer and each thread's bytes in it, for workspaces and for the blocks of values that stay in the group.
    pub scratch: Option<(BufferId, usize)>,
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub work: Work,
    /// The buffers, in the order in which the work takes them.
    pub uses: Vec<Use>,
    /// The work is cut into this many rows, and can be done for any range of them.
    pub rows: usize,
    /// The planner's note that a range should be a multiple of this many rows. Nothing that runs a plan reads such
    /// notes, and files do not hold them.
    pub grain: usize,
    /// The planner's note of roughly how many cycles all the rows take.
    pub cost: usize,
    /// The offset of the work's workspace in a thread's scratch memory.
    pub workspace: usize,
    pub origin: Origin,
    pub open: Option<Arc<OpenDispatch>>,
    /// If this was fitted from a dispatch of an open plan, what profiles know that one as.
    pub source: Option<Activity>,
}

/// What a dispatch is, in the user's terms.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub ops: Vec<Cow<'static, str>>,
    pub result: Option<TensorType>,
    pub location: Location,
    pub flops: usize,
    /// How many bytes the dispatch reads and writes.
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub enum Work {
    /// The number of a kernel in the [`Code`](super::Code).
    Generated(usize),
    Gemm(Box<Gemm>),
    Quantized(Box<QuantizedProduct>),
    Depthwise(Box<Depthwise>),
    Winograd(Box<Winograd>),
    Transpose(Box<Transpose>),
    Rank(Rank),
    Fft(Fft),
    Linalg(Box<Linalg>),
    /// Fitting makes one of the routines above from this.
    Open(Arc<OpenRoutine>),
}

#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub buffer: BufferId,
    pub written: bool,
    /// The planner's note of whether the dispatch's result may take this operand's place.
    pub overwritable: bool,
    /// The planner's note that, if the rows are cut into equal shares whose count divides this, each touches only its
    /// share of the buffer.
    pub locality: usize,
    /// Bytes to add to the address, so that kernels that differ only in where they write are the same code.
    pub shift: usize,
    /// If the value stays in its group, this is its offset in a thread's scratch memory, and its bytes for each row.
    pub block: Option<(usize, usize)>,
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub condition: Vec<Step>,
    pub predicate: BufferId,
    pub body: Vec<Step>,
    /// Carries that cannot be updated in place, and the buffers that they trade places with after each iteration, one pair
    /// after the other.
    pub swaps: Vec<(BufferId, BufferId)>,
    /// The planner's note of how often the body runs, if the loop is counted.
    pub trip_count: Option<usize>,
    pub wavefront: Option<Box<Wavefront>>,
}

/// How to run several iterations of a loop on each strip of its grids. Each grid is laid around one circle, so that its last
/// row lies next to its first, and places and distances are along that circle.
#[derive(Clone, Debug)]
pub struct Wavefront {
    /// An entry for each step of the body. A step without one uses nothing that a sweep writes.
    pub sweeps: Vec<Option<Sweep>>,
    /// How far a sweep may be behind the first that is under way. This is at most half of a thread's share of the circle.
    pub most_lag: i64,
    /// How far the sweeps advance at a time.
    pub strip: i64,
    pub threads: usize,
}

/// A group whose row `i` lies at `first + i * step`.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub first: i64,
    pub step: i64,
    /// An entry for each use of each of its dispatches.
    pub reaches: Vec<Reach>,
}

#[derive(Clone, Copy, Debug)]
pub enum Reach {
    /// No other step changes the buffer or sees it change.
    Unshared,
    /// A step that is not a sweep changes the buffer, which is small, so the sweep needs a copy.
    Copied,
    /// Each row touches only the part of the buffer that lies this far from it.
    Within { low: i64, high: i64 },
}

impl Wavefront {
    /// The length of the circle.
    pub const TURN: i64 = 1 << 44;
}

/// A counted loop, in an order in which many iterations can run at once.
#[derive(Clone, Debug)]
pub struct Waves {
    pub waves: Vec<Wave>,
    /// `alone` is the body as planned for one thread. `shared` is planned for all of them, if any wave needs that.
    pub alone: Iteration,
    pub shared: Option<Iteration>,
    /// The iterations' temporaries, thread after thread.
    pub scratch: BufferId,
}

/// Iterations that touch nothing in common, by the counter's value. Those in `alone` run side by side, and those in
/// `shared` in turn.
#[derive(Clone, Debug)]
pub struct Wave {
    pub threads: usize,
    pub alone: Vec<i64>,
    pub shared: Vec<i64>,
}

#[derive(Clone, Debug)]
pub struct Iteration {
    pub steps: Vec<Step>,
    pub counter: BufferId,
    /// The counter and the temporaries, each with its offset in a thread's `bytes`.
    pub locals: Vec<(BufferId, usize)>,
    pub bytes: usize,
}

impl Plan {
    pub fn bytes(&self, buffer: BufferId) -> usize {
        self.buffers[buffer.0].bytes
    }

    pub fn allocate(&mut self, bytes: usize, allocation: Allocation) -> BufferId {
        self.buffers.push(Slot { bytes, allocation });
        BufferId(self.buffers.len() - 1)
    }

    /// Returns how much memory a call allocates, apart from what depends on data.
    pub fn peak_bytes(&self) -> usize {
        if let Some(open) = &self.open {
            return open.peak_bytes(self);
        }
        let results = self.buffers.iter().filter(|slot| matches!(slot.allocation, Allocation::Result));
        results.fold(self.arena_bytes.saturating_add(self.measured_bytes()), |sum, slot| {
            sum.saturating_add(slot.bytes)
        })
    }
}

impl Work {
    pub fn is_product(&self) -> bool {
        matches!(self, Work::Gemm(_) | Work::Quantized(_))
    }

    pub fn workspace_bytes(&self) -> usize {
        match self {
            Work::Quantized(product) => product.workspace_bytes(),
            Work::Gemm(gemm) => gemm.workspace_bytes(),
            Work::Rank(rank) => rank.workspace_bytes(),
            Work::Fft(fft) => fft.workspace_bytes(),
            Work::Linalg(linalg) => linalg.workspace_bytes(),
            Work::Generated(_)
            | Work::Depthwise(_)
            | Work::Winograd(_)
            | Work::Transpose(_)
            | Work::Open(_) => 0,
        }
    }
}

impl Waves {
    pub fn iterations(&self) -> impl Iterator<Item = &Iteration> {
        [&self.alone].into_iter().chain(&self.shared)
    }
}
