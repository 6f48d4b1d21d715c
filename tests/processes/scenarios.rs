//! What each process runs. Expected values are computed on one device, or are plain to see.

use std::path::Path;

use tracelo::Result;
use tracelo::colocated::{Colocated, ColocatedObject, colocated, register_colocated, register_object};
use tracelo::prelude::*;
use tracelo::sharding::*;

type Scenario = fn(&Path) -> Result<()>;

macro_rules! scenarios {
    ($($name:ident $counts:tt)*) => {
        /// The scenarios that must pass, each with the numbers of processes that it runs on.
        pub const PASSING: &[(&str, &[usize], Scenario)] = &[$((stringify!($name), &$counts, $name)),*];
    };
}

scenarios! {
    a_process_holds_its_own_shards_and_can_gather_the_rest [2]
    arrays_move_between_any_two_shardings [2, 4]
    functions_and_collectives_give_the_values_of_one_process [2, 4]
    a_failure_ends_the_call_everywhere_with_its_cause [2, 4]
    different_programs_are_an_error [2]
    an_exit_is_an_error_for_those_who_wait [2]
    colocated_code_runs_where_the_shards_are [2]
    a_checkpoint_restores_on_another_mesh [4, 2, 1]
}

fn grid() -> Result<Mesh> {
    Mesh::new(&Client::world(4)?.devices(), [2, 2], &["x", "y"])
}

fn numbers(shape: [usize; 2]) -> Array {
    arange(0..shape[0] * shape[1]).reshape(shape).astype(DType::F32)
}

#[track_caller]
fn same<T: Tree>(found: &T, expected: &T) -> Result<()> {
    for (found, expected) in process_allgather(found).leaves().iter().zip(expected.leaves()) {
        assert!(np::array_equal(found, &expected).item::<bool>()?, "{found} is not {expected}");
    }
    Ok(())
}

#[track_caller]
fn says<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("it should fail").to_string();
    assert!(error.contains(words), "{words:?} is not in: {error}");
}

fn a_process_holds_its_own_shards_and_can_gather_the_rest(_: &Path) -> Result<()> {
    let (rank, rows) = (process_index()?, grid()?.sharding(spec!["x"])?);
    let x = make_array_from_process_local_data([4, 3], &rows, &numbers([4, 3]).get(2 * rank..2 * rank + 2))?;
    assert!(x.addressable_shards()?.iter().map(|shard| shard.device().id()).eq([2 * rank, 2 * rank + 1]));
    says(x.to_vec::<f32>(), "process_allgather");
    says(Client::world(3), "equally");
    same(&x, &numbers([4, 3]))?;
    assert_eq!(x.sum(..).item::<f32>()?, 66.0);
    Ok(())
}

fn arrays_move_between_any_two_shardings(_: &Path) -> Result<()> {
    let (mesh, mut devices) = (grid()?, Client::world(4)?.devices());
    devices.rotate_left(1);
    let mut shardings = vec![Sharding::from(&devices[0]), Sharding::from(&devices[2])];
    shardings.push(Mesh::new(&devices, 4, &["z"])?.sharding(spec![None, "z"])?);
    for spec in [spec![], spec!["x"], spec!["y", "x"], spec![("y", "x")]] {
        shardings.push(mesh.sharding(spec)?);
    }
    // The larger array exceeds what MPI sends without waiting for its receiver.
    for whole in [numbers([4, 8]), numbers([256, 256]), numbers([0, 4])] {
        for (from, to) in shardings.iter().flat_map(|from| shardings.iter().map(move |to| (from, to))) {
            let moved = device_put(&device_put(&whole, from), to);
            assert_eq!(moved.sharding()?, *to);
            same(&moved, &whole)?;
        }
    }
    Ok(())
}

fn functions_and_collectives_give_the_values_of_one_process(_: &Path) -> Result<()> {
    let results = |mesh: &Mesh| {
        let x = device_put(&numbers([8, 8]), &mesh.sharding(spec!["x", "y"])?);
        let collect = |x: &Array| {
            let shifted = ppermute(x, ("x", "y"), &[(0, 3), (3, 1), (1, 0)]);
            [
                psum(x, "x"),
                pmax(x, ("x", "y")),
                all_gather(x, "x", 1),
                psum_scatter(x, "x", 0),
                all_to_all(x, ("y", "x"), 0, 1),
                shifted + axis_index("x"),
            ]
        };
        let mapped = shard_map(collect, mesh, spec!["x", "y"], spec!["x", "y"])(&x);
        let step =
            jit(|x: Array| &x + grad(|x: &Array| (x / 64).matmul(&x.t()).sin().sum(..))(&x)).asynchronous();
        let stepped = (0..5).try_fold(x.clone(), |x, _| step.call(x))?;
        Result::<_>::Ok((
            mapped,
            stepped,
            pmap(|row: &Array| psum(row, "i"), "i", mesh.devices())(&numbers([4, 2])),
        ))
    };
    same(
        &results(&grid()?)?,
        &process_allgather(&results(&Mesh::new(&Client::cpu(4).devices(), [2, 2], &["x", "y"])?)?),
    )
}

fn a_failure_ends_the_call_everywhere_with_its_cause(_: &Path) -> Result<()> {
    let (mesh, last) = (grid()?, process_count()? - 1);
    let checked = |x: &Array| {
        let refuse =
            |x: &Array| if x.item::<i32>()? == 3 { Err("three is too many".into()) } else { Ok(x.clone()) };
        io_callback(refuse, x, x)
    };
    let (x, all) = (device_put(&arange(0..4), &mesh.sharding(spec![("x", "y")])?), || spec![("x", "y")]);
    // The failure comes before a collective, after the last one, and then not at all.
    let functions: [&dyn Fn(&Array) -> Array; 2] =
        [&|x| psum(&checked(x), "x"), &|x| checked(&(psum(x, "x").minimum(0) + x))];
    for function in functions {
        let function = jit(|x: Array| shard_map(function, &mesh, all(), all())(&x));
        let error = function.call(x.clone()).unwrap_err();
        assert!(
            error.kind() == tracelo::ErrorKind::Callback && error.to_string().contains("three is too many"),
            "{error}"
        );
        assert_eq!(
            error.to_string().contains(&format!("in process {last}: ")),
            process_index()? != last,
            "{error}"
        );
        function.call(&x + 4)?;
    }
    let lopsided = |x: &Array| cond(axis_index(("x", "y")).equal(0), || psum(x, "x"), || x.clone());
    says(shard_map(lopsided, &mesh, all(), all())(&x).check(), "no device is going to send");

    let load =
        colocated(
            "load",
            move |x: Array| if process_index()? == last { Err("no such file".into()) } else { Ok(x.sum(..)) },
        );
    says(load.call(x.clone()), "no such file");
    same(&x.sum(..), &6.into())
}

fn different_programs_are_an_error(_: &Path) -> Result<()> {
    let (rank, x) = (process_index()?, device_put(&arange(0..4), &grid()?.sharding(spec!["x"])?));
    says(jit(|x: Array| x + rank).call(x.clone()), "different calls");
    says(if rank == 0 { x.sum(..) } else { process_allgather(&x) }.check(), "the transfer of a i32[4]");
    same(&x.sum(..), &6.into())
}

fn an_exit_is_an_error_for_those_who_wait(_: &Path) -> Result<()> {
    let x = device_put(&arange(0..4), &grid()?.sharding(spec!["x"])?);
    if process_index()? == 0 {
        says(x.sum(..).check(), "process 1 has exited");
    }
    Ok(())
}

fn colocated_code_runs_where_the_shards_are(_: &Path) -> Result<()> {
    let (client, rank) = (Client::world(2)?, process_index()? as i32);
    let x = device_put(&arange(0..2), &client.devices()[1]);
    let here = || -> Result<i32> { Ok(100 * process_index()? as i32) };
    register_colocated("add", move |amount: &i32, x: Array| Ok(x + amount + here()?))?;
    let add = Colocated::<Array, Array>::registered("add", &(10 + rank), &client)?;
    same(&add.call(add.call(x.clone())?)?, &Array::from([220, 221]))?;

    register_object("counter", |start: i32| Ok(std::sync::atomic::AtomicI32::new(start)))?;
    let counter =
        ColocatedObject::<std::sync::atomic::AtomicI32>::registered("counter", &(5 + rank), &client)?;
    let count = counter.method("count", move |count, x: Array| {
        Ok(x.clip(0, 0) + count.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + here()?)
    });
    same(&[count.call(x.clone())?, count.call(x.clone())?], &[105, 106].map(|it| full(2, it, DType::I32)))?;

    let own = colocated("own", move |x: Array| Ok(x + here()?));
    same(&own.specialize_results(|x| Ok(x.clone()))?.call(x.clone())?, &Array::from([100, 101]))?;
    assert_eq!(own.call(x).is_ok(), rank == 1);
    Ok(())
}

/// Each run first restores what the one before, on more processes, has saved.
fn a_checkpoint_restores_on_another_mesh(folder: &Path) -> Result<()> {
    let (count, mesh) = (process_count()?, grid()?);
    let sharding = mesh.sharding(if count == 2 { spec![None, ("y", "x")] } else { spec!["x", "y"] })?;
    let state = |processes: usize| {
        (device_put(&(numbers([4, 8]) + processes), &sharding), Array::from(processes as i32))
    };
    if count < 4 {
        let restored = restore_checkpoint(folder, &state(0))?;
        assert_eq!(restored.0.sharding()?, sharding);
        same(&restored, &process_allgather(&state(2 * count)))?;
    }
    save_checkpoint(folder, &state(count))?;
    if count > 1 {
        says(
            save_checkpoint(folder.join(format!("private-{}", process_index()?)), &state(0)),
            "all processes must see the folder",
        );
    }
    Ok(())
}

/// The extent of each array that [`save_forever`] saves.
pub const SAVED: usize = 1 << 18;

/// Prints its rank and its id after each save.
pub fn save_forever(folder: &Path) -> Result<()> {
    let mut state = [(); 2].map(|()| {
        device_put(&zeros(SAVED, DType::I32), &grid().unwrap().sharding(spec![("x", "y")]).unwrap())
    });
    loop {
        state = state.map_leaves(|x| x + 1);
        save_checkpoint(folder, &state)?;
        println!("{} {}", process_index()?, std::process::id());
    }
}
