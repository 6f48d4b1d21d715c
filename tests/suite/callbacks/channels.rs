//! Closures bound by channel to a module that was read.

use tracelo::host::{HostFunction, HostType, LoadedCallback};
use tracelo::{CompileOptions, Engine, ErrorKind, Executable, Module};

use super::*;

const TOKEN: &str = "!stablehlo.token";

fn array(shape: &[usize]) -> HostType {
    HostType::array(shape, DType::F32).unwrap()
}

fn handle(channel: u16, kind: u8) -> String {
    format!(
        "{{channel_handle = #stablehlo.channel_handle<handle = {channel}, type = {kind}>, is_host_transfer = true}}"
    )
}

/// A function of `%x` and `%y` of type `ty`. `x2` sends `%x` on channel 2 and `r4` returns what arrives on 4;
/// `s2` and `t4` carry only a token.
fn module(ty: &str, steps: &str) -> Module {
    let (ty, mut text, mut results) = (format!("tensor<{ty}>"), String::new(), Vec::new());
    for (at, step) in steps.split(' ').enumerate() {
        let (what, channel, next) = (&step[..1], step[1..].parse().unwrap(), at + 1);
        let (send, recv) = (handle(channel, 2), handle(channel, 3));
        text += &match what {
            "r" => format!(
                "%r{at}, %t{next} = \"stablehlo.recv\"(%t{at}) {recv} : ({TOKEN}) -> ({ty}, {TOKEN})\n"
            ),
            "t" => format!("%t{next} = \"stablehlo.recv\"(%t{at}) {recv} : ({TOKEN}) -> {TOKEN}\n"),
            "s" => format!("%t{next} = \"stablehlo.send\"(%t{at}) {send} : ({TOKEN}) -> {TOKEN}\n"),
            _ => format!(
                "%t{next} = \"stablehlo.send\"(%{what}, %t{at}) {send} : ({ty}, {TOKEN}) -> {TOKEN}\n"
            ),
        };
        results.extend((what == "r").then(|| format!("%r{at}")));
    }
    let (types, results) = (vec![&*ty; results.len()].join(", "), results.join(", "));
    let text = format!(
        "func.func @main(%t0: {TOKEN}, %x: {ty}, %y: {ty}) -> ({types}) {{\n{text}return {results} : {types} }}"
    );
    Module::parse("channels.mlir", text).unwrap()
}

fn load(module: &Module, engine: Engine, callbacks: &[LoadedCallback]) -> Result<Executable, Error> {
    let mut options = CompileOptions::default();
    (options.engine, options.callbacks) = (engine, callbacks.into());
    Executable::compile(module, &options)
}

/// A callback that takes channels 2 and 3, and gives their difference on 4 and their product on 5.
fn arithmetic() -> LoadedCallback {
    let (function, types) =
        (HostFunction::new(|x| Ok(vec![&x[0] - &x[1], &x[0] * &x[1]])), [array(&[]), array(&[])]);
    LoadedCallback::new(function, &types, &types, &[2, 3], &[4, 5]).unwrap()
}

#[test]
fn operands_are_gathered_by_channel_in_any_order() {
    let orders: [(&str, &[f32]); 4] = [
        ("x2 y3 r4 r5", &[3., 10.]),
        ("y3 x2 r5 r4", &[10., 3.]),
        ("x2 y2 y3 x3 r4 r4 r5 r5", &[3., -3., 10., 10.]),
        ("x2 y3 r5", &[10.]),
    ];
    for (steps, expected) in orders {
        for engine in [Engine::Jit, Engine::Interpreter] {
            let executable = load(&module("f32", steps), engine, &[arithmetic()]).unwrap();
            let results = executable.call(vec![5f32.into(), 2f32.into()]).unwrap();
            assert_eq!(floats(stack(&results, 0)), expected, "{steps}");
        }
    }
}

#[test]
fn concurrent_executions_never_mix_their_values() {
    watched(|| {
        let executable = load(&module("f32", "x2 x2 y3 y3 r4 r4"), Engine::Jit, &[arithmetic()]).unwrap();
        let run = |x: f32| {
            for y in (0..300).map(|y| y as f32) {
                assert_eq!(floats(stack(executable.call(vec![x.into(), y.into()]).unwrap(), 0)), [x - y; 2]);
            }
        };
        std::thread::scope(|scope| drop([1e3, 2e3, 3e3, 4e3].map(|x| scope.spawn(move || run(x)))));
    });
}

#[test]
fn a_recv_that_nothing_answers_is_an_error() {
    let executable = load(&module("f32", "x2 r4"), Engine::Jit, &[arithmetic()]).unwrap();
    says(executable.call(executable.zero_inputs()), &["channels.mlir:3", "channel 4", "channel 3"]);
}

#[test]
fn unbound_and_mistyped_channels_fail_at_load() {
    let try_load = |ty, steps, callbacks: &[_]| load(&module(ty, steps), Engine::Jit, callbacks);
    says(try_load("f32", "x2 y3 r4", &[]), &["channels.mlir:2", "no callback", "channel 2"]);
    says(try_load("f32", "x2 y3 r2", &[arithmetic()]), &["channel 2", "stablehlo.recv"]);
    says(try_load("3xi32", "x2 y3 r4", &[arithmetic()]), &["channel 2", "i32[3]", "f32[]"]);
    says(try_load("f32", "x2 y3 r4", &[arithmetic(), arithmetic()]), &["two callbacks", "channel 2"]);
}

#[test]
fn channels_and_types_must_pair_up() {
    let new = |x: &[_], y: &[_], sends: &[_], recvs: &[_]| {
        LoadedCallback::new(HostFunction::new(|x| Ok(x.into())), x, y, sends, recvs)
    };
    let (one, tuple) = ([array(&[2])], [HostType::tuple(&[array(&[2]), HostType::token()])]);
    says(new(&one, &one, &[2, 3], &[4]), &["1 operand", "2 channel"]);
    says(new(&one, &one, &[2], &[]), &["1 result", "0 channel"]);
    says(new(&one, &one, &[65535], &[65535]), &["channel 65535 twice"]);
    says(new(&tuple, &one, &[2], &[3]), &["operand 0", "(f32[2], token)"]);
    assert_eq!(says(new(&one, &tuple, &[2], &[3]), &["result 0"]).kind(), ErrorKind::InvalidArgument);
    says(array(&[2, 3]).with_layout(&[0, 0]), &["[0, 0]", "f32[2,3]"]);
    says(HostType::array(&[usize::MAX, 2], DType::F32), &["too large"]);
}

#[test]
fn a_token_is_a_placeholder_in_both_directions() {
    for (answers, steps) in [(true, "s2 x3 t4 r5"), (true, "s2 x3 r5"), (false, "s2 x3 t4 r5")] {
        let function = HostFunction::lending(move |operands, results| {
            assert_eq!((operands[0].ty(), operands[0].bytes()), (&HostType::token(), &[][..]));
            results[1].set(&operands[1].to_array()?)?;
            if answers {
                results[0].set_token()?;
            }
            Ok(())
        });
        let types = [HostType::token(), array(&[])];
        let callback = LoadedCallback::new(function, &types, &types, &[2, 3], &[4, 5]).unwrap();
        let outcome =
            load(&module("f32", steps), Engine::Jit, &[callback]).unwrap().call(vec![4f32.into(); 2]);
        if answers {
            assert_eq!(floats(outcome.unwrap().remove(0)), [4.])
        } else {
            drop(says(outcome, &["result 0", "token"]))
        }
    }
}

#[test]
fn layouts_change_the_strides_and_keep_the_values() {
    let rows = array(&[2, 3, 4]);
    let [columns, rotated] = [[0, 1, 2], [0, 2, 1]].map(|layout| rows.clone().with_layout(&layout).unwrap());
    assert_eq!((rows.byte_strides(), rows.byte_size()), (vec![48, 16, 4], 96));
    assert_eq!((columns.byte_strides(), columns.byte_size()), (vec![4, 8, 24], 96));
    let function = HostFunction::lending(|operands, results| {
        assert_eq!(operands[0].as_slice::<f32>()?[..4], [0., 12., 4., 16.]);
        let transposed = operands[0].view::<f32>()?;
        results[0].view_mut::<f32>()?.assign(&transposed);
        results[1].view_mut::<f32>()?.assign(&transposed);
        Ok(results[2].set(&operands[0].to_array()?)?)
    });
    let callback =
        LoadedCallback::new(function, &[columns], &[rows, rotated.clone(), rotated], &[2], &[3, 4, 5]);
    let executable = load(&module("2x3x4xf32", "x2 r3 r4 r5"), Engine::Jit, &[callback.unwrap()]).unwrap();
    let x = arange(0..24).astype(DType::F32).reshape([2, 3, 4]);
    for result in executable.call(vec![x.clone(); 2]).unwrap() {
        assert_eq!(floats(result), floats(x.clone()));
    }
}

#[test]
fn infeed_and_outfeed_reach_their_closures() {
    let text = format!(
        "func.func @main(%t: {TOKEN}) -> {TOKEN} {{
           %x, %u = \"stablehlo.infeed\"(%t) : ({TOKEN}) -> (tensor<2xf32>, {TOKEN})
           %y = stablehlo.negate %x : tensor<2xf32>
           %v = \"stablehlo.outfeed\"(%y, %u) : (tensor<2xf32>, {TOKEN}) -> {TOKEN}
           return %v : {TOKEN}
         }}"
    );
    let (module, log) = (Module::parse("feeds.mlir", text).unwrap(), Log::default());
    let record = log.recorder();
    let feeds = [
        LoadedCallback::infeed(HostFunction::new(|_| Ok(vec![[1f32, 2.].into()])), &[array(&[2])]).unwrap(),
        LoadedCallback::outfeed(HostFunction::new(move |x| record(&x[0]).map(|()| vec![])), &[array(&[2])])
            .unwrap(),
    ];
    load(&module, Engine::Jit, &feeds).unwrap().call(vec![]).unwrap();
    assert_eq!(log.take(), [-1., -2.]);
    says(load(&module, Engine::Jit, &feeds[..1]), &["feeds.mlir:4", "outfeed", "f32[2]"]);
}

#[test]
fn closures_are_dropped_once_after_the_last_execution() {
    /// Runs a program with a callback when it is dropped, which no lock of the runtime's may prevent.
    struct Guard(Log);
    impl Drop for Guard {
        fn drop(&mut self) {
            jit(|x: Array| self.0.callback().debug(&x)).call(1.into()).unwrap();
        }
    }
    watched(|| {
        let (log, gate) = (Log::default(), Arc::new(std::sync::Barrier::new(2)));
        let (held, inner_gate) = ([Guard(log.clone()), Guard(log.clone())], gate.clone());
        let [in_closure, in_serializer] = held;
        let function = HostFunction::new(move |x| {
            let _ = (&in_closure, inner_gate.wait(), inner_gate.wait());
            Ok(x.into())
        });
        let function =
            function.with_serializer(move || Ok(tracelo::host::Payload::new("", &in_serializer.0.take())?));
        let callback = LoadedCallback::new(function, &[array(&[])], &[array(&[])], &[2], &[3]).unwrap();
        let executable = Arc::new(load(&module("f32", "x2 r3"), Engine::Jit, &[callback]).unwrap());
        let shared = executable.clone();
        let running = std::thread::spawn(move || shared.call(vec![6f32.into(); 2]).unwrap());
        gate.wait();
        drop(executable);
        assert_eq!(log.take(), [0f32; 0]);
        gate.wait();
        assert_eq!(floats(running.join().unwrap().remove(0)), [6.]);
        assert_eq!(log.take(), [1., 1.]);
    });
}

#[test]
fn a_lowered_module_holds_no_closure_and_takes_new_ones() {
    let f = jit(|(x, y): (Array, Array)| {
        let like = (x.clone(), y.clone(), Array::from(0));
        io_callback(|(x, y): &(Array, Array)| Ok((x + 1, y.clone(), 9.into())), &like, &(x, y))
    });
    let argument = (zeros(3, DType::F32), zeros([2, 0], DType::F32));
    let staged = f.lower(&argument).unwrap();
    let callbacks = staged.callbacks();
    assert_eq!((callbacks[0].send_channels(), callbacks[0].recv_channels()), (&[2, 3][..], &[4, 5][..]));
    let reread = Module::parse("lowered.mlir", staged.to_string()).unwrap();
    says(load(&reread, Engine::Jit, &[]), &["no callback", "channel 2"]);
    let results = load(&reread, Engine::Jit, &callbacks).unwrap().call(argument.leaves()).unwrap();
    assert_eq!((floats(results[0].clone()), results[2].item::<i32>().unwrap()), (vec![1.; 3], 9));
}
