//! Setting the two threads of a run going.

use std::sync::Arc;

use super::driver::Driver;
use super::mailbox::Mailbox;
use super::metrics::Pending;
use super::signals::Listener;
use super::state::State;
use super::writer::Writer;
use super::{Options, Summary};
use crate::algorithm::{self, Started};
use crate::config::Config;
use crate::env::compiled::crash::Witness;
use crate::eval::try_environment;
use crate::policy::{Traced, check_fit};
use crate::run::Logger;
use crate::workers::{Order, Plan};
use crate::{Result, tracing};

/// Makes the algorithm and its workers. Of the user's code, only what is not `traced` yet is needed.
pub(super) fn prepare(options: &Options, mut config: Config, traced: Traced) -> Result<Started> {
    let (start, mut source) = (algorithm::of(&config).start, options.source.clone());
    source.quiet = options.quiet;
    // First, since some environments allow only so many instances at once.
    let evaluated = try_environment(&mut config, &source)?;
    let traced = tracing::complete(&config, &source, traced)?.into();
    let mut started = start(Order { config, source, traced, ray: options.ray.as_deref() })?;
    let Plan { config, model, .. } = &*started.plan;
    let fits = evaluated.map_or(Ok(()), |spec| check_fit(model, &spec));
    fits.map_err(|error| config.locate(&["eval.env"], error.at("`eval.env`")))?;
    started.warnings.extend(started.plan.warnings()?);
    Ok(started)
}

/// Training begins at once; the log is opened meanwhile, since that waits for git and the disk.
/// `logged_evaluation` is as in [`Driver`].
pub(super) fn launch(
    options: &Options,
    Started { algorithm, plan, pool, warnings }: Started,
    state: State,
    logged_evaluation: Option<u64>,
    open_log: impl FnOnce() -> Result<Logger>,
) -> Result<Summary> {
    let listener = options.signals.then(Listener::start);
    let mailbox = Arc::new(Mailbox::new(listener.as_ref().map(|listener| listener.watch)));
    mailbox.post(|mail| mail.warnings = warnings);
    let state = Arc::new(state);
    let driver = Driver {
        plan: plan.clone(),
        algorithm: Some(algorithm),
        mailbox: mailbox.clone(),
        state: state.clone(),
        pending: Pending::after(&state),
        warned: Default::default(),
        trace: options.trace,
        pause: options.pause,
        logged_evaluation,
    };
    let mut witness = Witness::new();
    pool.spawn(|| driver.run());
    let writer = open_log()
        .and_then(|logger| Writer::new(plan.clone(), logger, state, options.trace, options.quiet));
    Ok(writer.inspect_err(|_| mailbox.give_up(&plan.halt))?.run(&mailbox, &mut witness))
}
