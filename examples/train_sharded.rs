//! Trains a perceptron with its batch split over one axis of a mesh and its hidden layer over the other. A colocated
//! object loads each shard of the data, and writes and reads a checkpoint.
//!
//! Built with `--features mpi`, it also runs under `mpirun -n 2` or `-n 4`. Its argument is the checkpoint's folder.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use tracelo::colocated::{ColocatedObject, colocated_cpu_mesh};
use tracelo::host::HostResult;
use tracelo::prelude::*;
use tracelo::sharding::{
    make_array_from_callback, process_allgather, process_index, restore_checkpoint, save_checkpoint,
};

const BATCH: usize = 64;
const FEATURES: usize = 4;
const HIDDEN: usize = 32;
const STEPS: usize = 200;

#[derive(Clone, Tree)]
struct Model {
    up: Array,
    down: Array,
}

/// What stays beside the devices: the position in the data, and the folder of the checkpoint.
struct Storage {
    batches: AtomicU64,
    by_rows: Sharding,
    folder: PathBuf,
}

impl Storage {
    /// Inputs and their targets. A real loader would read each shard's rows from a file.
    fn next_batch(&self) -> HostResult<(Array, Array)> {
        let key = random::key(self.batches.fetch_add(1, Ordering::Relaxed));
        let rows = |index: &[Range<usize>]| {
            Ok(random::normal(
                &random::fold_in(&key, index[0].start as i32),
                [index[0].len(), FEATURES],
                DType::F32,
            ))
        };
        let inputs = make_array_from_callback([BATCH, FEATURES], None, &self.by_rows, rows)?;
        let targets = (inputs.get((.., 0..1)) - inputs.get((.., 1..2))).tanh();
        Ok((inputs, targets))
    }
}

fn loss(model: &Model, (inputs, targets): &(Array, Array)) -> Array {
    (inputs.matmul(&model.up).tanh().matmul(&model.down) - targets).square().mean(..)
}

fn train(folder: PathBuf) -> tracelo::Result<()> {
    // With `Client::cpu(4)` in its place, every process would train on its own.
    let mesh = Mesh::new(&Client::world(4)?.devices(), [2, 2], &["data", "model"])?;
    let is_first = process_index()? == 0;
    let report = |text: String| print!("{}", if is_first { &text } else { "" });
    let hosts = colocated_cpu_mesh(&mesh)?;
    let by_rows = hosts.sharding(spec!["data"])?;
    let storage = ColocatedObject::new(|| Ok(Storage { batches: 1.into(), by_rows, folder }));
    let next_batch =
        storage.method("next_batch", |it, ()| it.next_batch()).specialize_devices(hosts.devices())?;
    let save = storage.method("save", |it, model: Model| Ok(save_checkpoint(&it.folder, &model)?));
    let restore = storage.method("restore", |it, like: Model| Ok(restore_checkpoint(&it.folder, &like)?));

    let [up, down] = random::split(&random::key(0));
    let initial = Model {
        up: device_put(
            &(0.5 * random::normal(&up, [FEATURES, HIDDEN], DType::F32)),
            &mesh.sharding(spec![None, "model"])?,
        ),
        down: device_put(
            &(0.1 * random::normal(&down, [HIDDEN, 1], DType::F32)),
            &mesh.sharding(spec!["model"])?,
        ),
    };
    let step = jit(|(model, batch): (Model, (Array, Array))| {
        let (value, slopes) = value_and_grad(|model| loss(model, &batch))(&model);
        (model.zip_map(&slopes, |weights, slope| weights - 0.1 * slope), value)
    })
    .donate(0);

    let (mut model, mut batch) = (initial.clone(), next_batch.call(())?);
    report(step.compile(&(initial.clone(), batch.clone()))?.executable().sharding_report().to_string());
    for number in 1..=STEPS {
        // This returns at once, so the next batch is loaded while this one is trained on.
        let (current, value);
        (current, batch) = (batch, next_batch.call(())?);
        (model, value) = step.call((model, current))?;
        if number % 50 == 0 {
            report(format!("step {number}: loss {}\n", value.item::<f32>()?));
            save.call(model.clone())?;
        }
    }

    let restored = restore.call(initial)?;
    let value = loss(&restored, &batch).item::<f32>()?;
    report(format!("loss of the checkpoint on new data: {value}\n{}\n", restored.up.visualize_sharding()?));
    let (saved, trained) = process_allgather(&(restored.up, model.up));
    assert!(value < 0.02 && saved.to_vec::<f32>()? == trained.to_vec::<f32>()?);
    Ok(())
}

fn main() -> tracelo::Result<()> {
    train(std::env::args_os().nth(1).unwrap_or("target/train_sharded".into()).into())
}

#[test]
fn it_learns_and_restores_its_checkpoint() {
    train(tempfile::tempdir().unwrap().path().into()).unwrap();
}
