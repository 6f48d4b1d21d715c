//! A compiled program as its users see it.

mod array;
mod calls;
mod entry;
mod host;

use std::collections::BTreeMap;
use std::path::Path;

pub use array::{Array, Element, to_array, to_tensor};
pub use entry::{Entry, Function};
pub use host::HostCall;

use crate::common::*;
use crate::error::HostResult;
use crate::file::{EntryRecord, File, Index};
use crate::tensor::TensorType;

/// A compiled program, loaded and ready to run on any number of threads at once.
#[derive(Debug)]
pub struct Program {
    entries: Vec<Entry>,
}

/// How a [`Program`] is loaded.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The most threads that a call may use. The default is one for each thread of rayon's pool, and so for each core.
    pub threads: Option<usize>,
    /// Maps the file instead of reading it, so that the processes that load it share its weights. As with a shared library,
    /// the file may then be replaced, but writing to it changes the program's results or ends the process.
    pub share_weights: bool,
}

/// Returns how many threads a call may use: all of rayon's, or at most `wanted`.
pub fn usable_threads(wanted: Option<usize>) -> usize {
    match wanted {
        // Asking rayon for its count would start its pool.
        Some(0 | 1) => 1,
        _ => wanted.unwrap_or(usize::MAX).min(rayon::current_num_threads()),
    }
}

impl Program {
    /// Reads a file, checks it, and takes the best code in it that this CPU can run.
    ///
    /// The file holds machine code, so it must be one that you would trust as a library: the checksum finds damage, not
    /// forgery. Once it is loaded, nothing that happens to the file affects the program.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// [`Self::load`] with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let threads = usable_threads(options.threads);
        Self::new(File::open(path.as_ref(), threads, options.share_weights)?, threads)
    }

    /// [`Self::load`] for a file in memory, which is copied.
    pub fn from_bytes(bytes: &[u8], options: &LoadOptions) -> Result<Self> {
        let threads = usable_threads(options.threads);
        Self::new(File::copy_of("the program", bytes, threads)?, threads)
    }

    fn new((file, index): (File, Index), threads: usize) -> Result<Self> {
        let entries =
            index.entries.into_iter().map(|record| Function::load(&file, record, threads).map(Entry));
        Ok(Self { entries: entries.try_collect()? })
    }

    /// Every entry point. A function that was compiled for several shapes has one for each, all of the same name.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Runs the entry point that has this name, and takes inputs of these types. It updates a donated input in place if that has
    /// no clone.
    pub fn call(&self, name: &str, inputs: Vec<Array>) -> Result<Vec<Array>> {
        self.entry_for(name, &inputs)?.run(inputs)
    }

    /// [`Self::call`] with the inputs in any order, each under its [name](Entry::input_names). So are the results.
    pub fn call_named<'a>(
        &self,
        name: &str,
        inputs: impl IntoIterator<Item = (&'a str, Array)>,
    ) -> Result<BTreeMap<String, Array>> {
        let given = inputs.into_iter().collect_vec();
        // Entry points of one name may have other inputs, or the same ones in another order.
        let static_first =
            self.named(name)?.into_iter().sorted_by_key(|entry| entry.0.record.shapes.is_some());
        let (fitting, misfits): (Vec<_>, Vec<Error>) =
            static_first.map(|entry| Ok((entry, entry.order_of(&given)?))).partition_result();
        let check = |(entry, order): &(&Entry, Vec<usize>)| {
            choose([&entry.0.record].into_iter(), &order.iter().map(|&at| given[at].1.0.ty()).collect_vec())
        };
        let Some((entry, order)) = fitting.iter().find(|it| check(it).is_ok()) else {
            return Err(fitting
                .iter()
                .find_map(|it| check(it).err())
                .into_iter()
                .chain(misfits)
                .next()
                .expect("the name has an entry point"));
        };
        entry.0.check_bound()?;
        let inputs = order.iter().map(|&at| given[at].1.clone()).collect();
        // A donated input must have no other holder.
        drop(given);
        Ok(entry.result_names().iter().cloned().zip(entry.run(inputs)?).collect())
    }

    /// Returns the entry point that [`Self::call`] would run, or the error that it would give before running anything. A caller
    /// that gives up its only copy of some state can ask this first.
    pub fn entry_for(&self, name: &str, inputs: &[Array]) -> Result<&Entry> {
        let (named, types): (_, SmallVec<[_; 4]>) =
            (self.named(name)?, inputs.iter().map(|input| input.0.ty()).collect());
        let entry = named[choose(named.iter().map(|entry| &entry.0.record), &types)?];
        entry.0.check_bound().map(|()| entry)
    }

    fn named(&self, name: &str) -> Result<SmallVec<[&Entry; 4]>> {
        let named: SmallVec<_> = self.entries.iter().filter(|entry| entry.name() == name).collect();
        require!(!named.is_empty(), no_entry_point(self.entries.iter().map(|entry| &entry.0.record), name));
        Ok(named)
    }

    /// Has a closure serve the callbacks, the custom calls, or the `"infeed"` or `"outfeed"` of this name. It gives an
    /// array of each of the call's [result types](HostCall::result_types), and runs on the thread that called the program.
    pub fn bind(
        &mut self,
        name: &str,
        closure: impl Fn(&HostCall) -> HostResult<Vec<Array>> + Send + Sync + 'static,
    ) -> Result<()> {
        let closure = host::Closure::new(format!("the callback {name:?}"), closure);
        let bound = self.entries.iter_mut().filter_map(|entry| entry.0.bind_name(name, &closure)).count();
        let known = || self.entries.iter().flat_map(Entry::callbacks).unique().collect_vec();
        require!(bound > 0, invalid!("the program has no callback {name:?}; it has {:?}", known()));
        Ok(())
    }

    /// Has a closure serve these channels, in each entry point that has them all. It runs once for each full set of
    /// operands, which come from the `sends`, and gives an array for each of the `recvs`. Tokens have no array.
    pub fn bind_channels(
        &mut self,
        sends: &[u16],
        recvs: &[u16],
        closure: impl Fn(&HostCall) -> HostResult<Vec<Array>> + Send + Sync + 'static,
    ) -> Result<()> {
        let channels = [sends, recvs].concat();
        let are_distinct = !channels.is_empty() && channels.iter().all_unique();
        require!(are_distinct, invalid!("a callback needs distinct channels"));
        let closure = host::Closure::new(format!("the callback on channels {channels:?}"), closure);
        let entries = self.entries.iter_mut();
        let bound = entries.filter_map(|entry| entry.0.bind_channels(sends, recvs, &closure)).count();
        require!(
            bound > 0,
            invalid!("no entry point sends on the channels {sends:?} and receives on {recvs:?}")
        );
        Ok(())
    }
}

/// Returns the position of the record that takes inputs of these types, or says why none does. One that was compiled for
/// these very types comes before one with symbolic extents.
pub fn choose<'a>(
    records: impl Iterator<Item = &'a EntryRecord> + Clone,
    inputs: &[&TensorType],
) -> Result<usize> {
    let is_exact = |it: &EntryRecord| it.shapes.is_none() && it.inputs.iter().eq(inputs.iter().copied());
    if let Some(position) = records.clone().position(is_exact) {
        return Ok(position);
    }
    let mut misfit = None;
    for (position, shapes) in
        records.clone().enumerate().filter_map(|(at, it)| Some((at, it.shapes.as_ref()?)))
    {
        match shapes.solve(inputs) {
            Ok(_) => return Ok(position),
            Err(error) => misfit = Some(error),
        }
    }
    Err(misfit.unwrap_or_else(|| match records.map(|record| &record.inputs).collect_vec()[..] {
        [only] if only.len() != inputs.len() => {
            invalid!("the function takes {} input(s), but was given {}", only.len(), inputs.len())
        }
        [only] => {
            let mut pairs = only.iter().zip(inputs).enumerate();
            let (position, (ty, given)) = pairs.find(|(_, (ty, given))| ty != *given).expect("one differs");
            invalid!("input {position} should be {ty}, but is {given}")
        }
        ref several => {
            let compiled = several.iter().map(|types| format!("({})", types.iter().format(", ")));
            let given = inputs.iter().format(", ");
            invalid!("the function was not compiled for ({given}), only for {}", compiled.format(" and "))
        }
    }))
}

pub fn no_entry_point<'a>(records: impl Iterator<Item = &'a EntryRecord>, name: &str) -> Error {
    let names = records.map(|record| &record.name).unique().collect_vec();
    invalid!("the program has no entry point {name:?}; it has {names:?}")
}
