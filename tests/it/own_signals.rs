//! Signals in a program that calls rlkit. Each test has a process to itself.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rlkit::env::{ActionSpace, Step};
use rlkit::{Config, Status, Trainer};

use crate::own_env::toy;
use crate::sandbox::{Sandbox, stdout};

/// Runs the calling test again, alone in a new process, and there runs `body`.
fn alone(body: impl FnOnce()) {
    if std::env::var_os("RLKIT_TEST_ALONE").is_some() {
        return body();
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env("RLKIT_TEST_ALONE", "1");
    let output = again.output().unwrap();
    assert!(stdout(&output).contains("ok. 1 passed"), "{}: {}", output.status, stdout(&output));
}

fn raise(signal: i32) {
    signal_hook::low_level::raise(signal).unwrap();
}

fn handler(signal: i32) -> usize {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction
    }
}

/// A run of four rounds, which calls `on_step` with the number of each step.
fn trainer(
    sandbox: &Sandbox,
    rollout: usize,
    on_step: impl Fn(usize) + Send + Sync + 'static,
) -> Trainer {
    let (steps, on_step) = (Arc::new(AtomicUsize::new(0)), Arc::new(on_step));
    let env = toy(ActionSpace::Discrete(2), move |_, _| {
        on_step(steps.fetch_add(1, SeqCst));
        (0, Step::new(0.0, true, false))
    });
    let config = format!(
        "{{steps: {}, workers: {{count: 1, envs: 1, rollout: {rollout}}}, ppo: {{minibatch: 8}},
          eval: {{episodes: 0}}, log: {{curve: false}}}}",
        4 * rollout
    );
    let trainer = Trainer::new(Config::from_yaml(&config).unwrap()).env(move || Ok(env.clone()));
    trainer.runs_dir(sandbox.path("runs")).quiet(true)
}

#[test]
fn each_run_answers_only_its_own_signals_and_gives_the_handlers_back() {
    static HEARD: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn hear(_: i32) {
        HEARD.fetch_add(1, SeqCst);
    }
    alone(|| {
        // SAFETY: the handler only adds to an atomic.
        unsafe { libc::signal(libc::SIGINT, hear as extern "C" fn(i32) as usize) };
        let signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1];
        let (sandbox, before) = (Sandbox::new(), signals.map(handler));
        for run in 1..=2 {
            // The second run's Ctrl+C is its first, and so must not end the process.
            let stopped = trainer(&sandbox, 8, |step| _ = (step == 3).then(|| raise(libc::SIGINT)));
            let summary = stopped.run().unwrap();
            assert_eq!((summary.status, summary.steps), (Status::Interrupted, 8));
            assert_eq!((signals.map(handler), HEARD.load(SeqCst)), (before, run));
            std::thread::sleep(Duration::from_millis(50));
        }
        raise(libc::SIGINT);
        assert_eq!(trainer(&sandbox, 8, |_| ()).run().unwrap().status, Status::Finished);

        // Runs that begin while another is stopping, or that do not listen, go their own way.
        let outer = trainer(&sandbox, 8, |step| {
            if step == 0 {
                raise(libc::SIGINT);
                for listens in [true, false] {
                    let inner = move || {
                        let sandbox = Sandbox::new();
                        trainer(&sandbox, 8, |_| ()).signals(listens).run().unwrap().status
                    };
                    assert_eq!(std::thread::spawn(inner).join().unwrap(), Status::Finished);
                }
            }
        });
        let summary = outer.run().unwrap();
        assert_eq!((summary.status, summary.steps), (Status::Interrupted, 8));
    });
}

#[test]
fn training_ends_when_its_round_is_given_up() {
    alone(|| {
        let (sandbox, steps) = (Sandbox::new(), Arc::new(AtomicUsize::new(0)));
        let (counted, (release, released)) = (steps.clone(), std::sync::mpsc::channel());
        let released = std::sync::Mutex::new(released);
        let stuck = trainer(&sandbox, 1000, move |step| {
            counted.fetch_add(1, SeqCst);
            if step == 0 {
                raise(libc::SIGINT);
                released.lock().unwrap().recv().unwrap()
            }
        });
        assert_eq!(stuck.run().unwrap().status, Status::Interrupted);
        release.send(()).unwrap();
        // The environment holds the other reference, until training has ended.
        while Arc::strong_count(&steps) > 1 {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(steps.load(SeqCst), 1);
    });
}
