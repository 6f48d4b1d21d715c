//! The synchronization between devices, under every interleaving that `loom` finds.

use std::sync::Arc;

use loom::thread;

use crate::devices::{Exchange, Process, Queue};
use tracelo_runtime::tensor::{DType, Tensor};

fn model(check: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(check);
}

fn on_two_devices<T: 'static>(job: fn(&Process) -> T) -> [T; 2] {
    let exchange = Arc::new(Exchange::new(1, 2));
    let [first, second] = [0, 1].map(|id| Process { id, exchange: exchange.clone() });
    let other = thread::spawn(move || job(&second));
    [job(&first), other.join().unwrap()]
}

#[test]
fn devices_exchange_messages_in_order() {
    model(|| {
        let received = on_two_devices(|me| {
            for value in [me.id, me.id + 10] {
                let message = [Tensor::scalar(DType::U8, value as f64)].into();
                me.exchange.post([Queue::Pair { from: me.id, to: 1 - me.id }], &message);
            }
            let received = [(); 2]
                .map(|()| me.receive(Queue::Pair { from: 1 - me.id, to: me.id }).unwrap()[0].bits_at(0));
            me.exchange.leave(me.id, None);
            received
        });
        assert_eq!(received, [[1, 11], [0, 10]]);
    });
}

#[test]
fn a_wait_that_cannot_end_fails() {
    model(|| {
        let both_wait = on_two_devices(|me| {
            let outcome = me.receive(Queue::Infeed);
            me.exchange.leave(me.id, outcome.as_ref().err());
            outcome.is_err()
        });
        assert_eq!(both_wait, [true; 2]);
    });
    model(|| {
        on_two_devices(|me| match me.id {
            0 => assert!(
                me.receive(Queue::Infeed).unwrap_err().to_string().contains("no device is going to send")
            ),
            _ => me.exchange.leave(me.id, None),
        });
    });
    model(|| {
        on_two_devices(|me| match me.id {
            0 => assert_eq!(me.receive(Queue::Infeed).unwrap_err().to_string(), "broken"),
            _ => me.exchange.leave(me.id, Some(&invalid!("broken"))),
        });
    });
}
