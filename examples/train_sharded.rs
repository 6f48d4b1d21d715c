//! Trains a perceptron with its batch split over one axis of a mesh and its hidden layer over the other. A colocated
//! object loads each shard of the data, and writes and reads each shard of a checkpoint.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use tracelo::colocated::{ColocatedObject, colocated_cpu_mesh};
use tracelo::host::HostResult;
use tracelo::prelude::*;
use tracelo::sharding::make_array_from_callback;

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
    folder: tempfile::TempDir,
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

    fn file(&self, leaf: usize, index: &[Range<usize>]) -> PathBuf {
        self.folder.path().join(format!("{leaf}-{}-{}.npy", index[0].start, index[1].start))
    }

    /// Writes one file for each distinct shard. No array is ever gathered.
    fn save(&self, model: &Model) -> HostResult<()> {
        for (leaf, array) in model.leaves().iter().enumerate() {
            for shard in array.addressable_shards()? {
                if let (Some(data), 0) = (shard.data(), shard.replica_id()?) {
                    data.save_npy(self.file(leaf, shard.index()?))?;
                }
            }
        }
        Ok(())
    }

    fn restore(&self, like: &Model) -> HostResult<Model> {
        let load = |leaf: usize, like: &Array| {
            make_array_from_callback(like.shape(), None, &like.sharding()?, |index| {
                Array::load_npy(self.file(leaf, index))
            })
        };
        Ok(Model { up: load(0, &like.up)?, down: load(1, &like.down)? })
    }
}

fn loss(model: &Model, (inputs, targets): &(Array, Array)) -> Array {
    (inputs.matmul(&model.up).tanh().matmul(&model.down) - targets).square().mean(..)
}

fn main() -> tracelo::Result<()> {
    let mesh = Mesh::new(&Client::cpu(4).devices(), [2, 2], &["data", "model"])?;
    let hosts = colocated_cpu_mesh(&mesh)?;
    let by_rows = hosts.sharding(spec!["data"])?;
    let storage =
        ColocatedObject::new(|| Ok(Storage { batches: 1.into(), by_rows, folder: tempfile::tempdir()? }));
    let next_batch =
        storage.method("next_batch", |it, ()| it.next_batch()).specialize_devices(hosts.devices())?;
    let save = storage.method("save", |it, model| it.save(&model));
    let restore = storage.method("restore", |it, like| it.restore(&like));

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
    let train = jit(|(model, batch): (Model, (Array, Array))| {
        let (value, slopes) = value_and_grad(|model| loss(model, &batch))(&model);
        (model.zip_map(&slopes, |weights, slope| weights - 0.1 * slope), value)
    })
    .donate(0);

    let (mut model, mut batch) = (initial.clone(), next_batch.call(())?);
    print!("{}", train.compile(&(initial.clone(), batch.clone()))?.executable().sharding_report());
    for step in 1..=STEPS {
        // This returns at once, so the next batch is loaded while this one is trained on.
        let (current, value);
        (current, batch) = (batch, next_batch.call(())?);
        (model, value) = train.call((model, current))?;
        if step % 50 == 0 {
            println!("step {step}: loss {:.4}", value.item::<f32>()?);
            save.call(model.clone())?;
        }
    }

    let restored = restore.call(initial)?;
    let value = loss(&restored, &batch).item::<f32>()?;
    println!("loss of the checkpoint on new data: {value:.4}\n{}", restored.up.visualize_sharding()?);
    assert!(value < 0.02 && restored.up.to_vec::<f32>()? == model.up.to_vec::<f32>()?);
    Ok(())
}

#[test]
fn it_learns_and_restores_its_checkpoint() {
    main().unwrap();
}
