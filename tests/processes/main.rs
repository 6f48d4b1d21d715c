//! Computing across processes. The tests launch this same program under `mpirun`, with the name of a scenario for its processes.

mod scenarios;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tracelo::prelude::*;

/// The time limit of a run, in seconds. Only a hang reaches it.
const PATIENCE: &str = "120";

fn mpirun(processes: usize, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("timeout");
    command.args([PATIENCE, "mpirun", "-n", &processes.to_string()]).arg(program.as_ref());
    command
}

fn scenario(processes: usize, name: &str, folder: &Path) -> Command {
    let mut command = mpirun(processes, std::env::current_exe().unwrap());
    command.args(["--scenario", name]).arg(folder);
    command
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} failed: {}\n{out}\n{err}", output.status);
    out.into()
}

fn the_example_gives_the_losses_of_one_process(folder: &Path) {
    let example = PathBuf::from(env!("CARGO_BIN_EXE_tracelo")).with_file_name("examples/train_sharded");
    let alone = printed(Command::new(&example).arg(folder));
    assert!(alone.contains("step 200: loss"), "{alone}");
    for processes in [2, 4] {
        assert_eq!(printed(mpirun(processes, &example).arg(folder)), alone);
    }
}

fn the_command_runs_a_sharded_module(folder: &Path) {
    let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["x"]).unwrap();
    let x = device_put(&arange(0..8).reshape([4, 2]), &mesh.sharding(spec!["x"]).unwrap());
    let [module, input] = ["module.mlir", "x.npy"].map(|name| folder.join(name));
    std::fs::write(&module, jit(|x: Array| (&x * 2, x.sum(0))).lower(&x).unwrap().to_string()).unwrap();
    x.save_npy(&input).unwrap();
    let command = |verb: &str| {
        let mut command = mpirun(2, env!("CARGO_BIN_EXE_tracelo"));
        command.arg(verb).arg(&module).arg("--input").arg(&input);
        command
    };
    assert_eq!(printed(&mut command("run")), format!("{}\n{}\n", &x * 2, Array::from([12, 16])));
    assert_eq!(printed(command("bench").args(["--seconds", "0.1", "--json"])).lines().count(), 1);
}

fn a_killed_process_ends_the_others_and_leaves_the_last_checkpoint(folder: &Path) {
    for (saves, victim) in [(2, 1), (3, 0), (5, 1)] {
        let mut run =
            scenario(2, "save_forever", folder).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
        let saved: Vec<String> =
            lines.by_ref().filter(|line| line.starts_with(&format!("{victim} "))).take(saves).collect();
        std::thread::sleep(Duration::from_millis(3 * saves as u64));
        let killed = Instant::now();
        printed(Command::new("sh").args(["-c", &format!("kill -9 {}", &saved[0][2..])]));
        lines.for_each(drop);
        // `timeout` exits with 124.
        assert!(run.wait().unwrap().code().is_none_or(|code| code != 0 && code != 124));
        println!("  the others ended after {:.1?}", killed.elapsed());
        let restored = sharding::restore_checkpoint(
            folder,
            &[(); 2].map(|()| placeholder(scenarios::SAVED, DType::I32)),
        )
        .unwrap();
        let step = restored[0].get(0).item::<i32>().unwrap();
        assert!(
            step >= saves as i32 && restored.iter().all(|it| it.equal(step).all(..).item::<bool>().unwrap())
        );
    }
}

fn main() -> tracelo::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, name, folder] = &arguments[..]
        && flag == "--scenario"
    {
        let found = scenarios::PASSING.iter().find(|scenario| scenario.0 == name);
        return found.map_or(scenarios::save_forever as fn(&Path) -> _, |scenario| scenario.2)(
            folder.as_ref(),
        );
    }
    let test = |name: &str, run: &dyn Fn(&Path)| {
        if arguments.iter().all(|filter| filter.starts_with('-') || name.contains(filter)) {
            run(tempfile::tempdir().unwrap().path());
            println!("test {name} ... ok");
        }
    };
    for (name, counts, _) in scenarios::PASSING {
        test(name, &|folder| {
            counts.iter().for_each(|&count| drop(printed(&mut scenario(count, name, folder))))
        });
    }
    test("the_example_gives_the_losses_of_one_process", &the_example_gives_the_losses_of_one_process);
    test("the_command_runs_a_sharded_module", &the_command_runs_a_sharded_module);
    test(
        "a_killed_process_ends_the_others_and_leaves_the_last_checkpoint",
        &a_killed_process_ends_the_others_and_leaves_the_last_checkpoint,
    );
    Ok(())
}
