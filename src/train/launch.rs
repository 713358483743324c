//! Setting the two threads of a run going.

use std::path::Path;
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
use crate::policy::{Traced, check_fit, squash};
use crate::run::Logger;
use crate::workers::{Order, Plan};
use crate::{Result, data, tracing};

/// A run that has begun.
pub(super) struct Earlier<'a> {
    pub dir: &'a Path,
    /// That of its data, if that is known.
    pub sha256: Option<&'a str>,
}

/// Makes the algorithm and its workers. Of the user's code, only what is not `traced` yet is needed.
pub(super) fn prepare(
    options: &Options,
    mut config: Config,
    mut traced: Traced,
    earlier: Option<Earlier>,
) -> Result<Started> {
    config.require_task()?;
    let (start, mut source) = (algorithm::of(&config).start, options.source.clone());
    source.quiet = options.quiet;
    // First, since some environments allow only so many instances at once.
    let evaluated = try_environment(&mut config, &source)?;
    let data =
        data::load(&config, &source, earlier.as_ref().map(|earlier| earlier.dir))?.map(Arc::new);
    if let Some(data) = &data {
        if let Some(then) =
            earlier.and_then(|earlier| earlier.sha256).filter(|then| *then != data.mark.sha256)
        {
            let problem = format!(
                "the run began with other data: its SHA-256 was {then}, and is {}",
                data.mark.sha256
            );
            let hint = "put that data back, or say where it is with data.source=PATH; or start a new run with init_from=RUN";
            return Err(config.refuse(&["data.source"], problem).hint(hint));
        }
        if traced.action_units.is_empty() && squash(&data.steps.spec.action, true).contains(&None) {
            traced.action_units = data.steps.action_units();
        }
        if config.env.id.is_empty() {
            source = data::playback(data.clone());
        }
    }
    let traced = tracing::complete(&config, &source, traced)?.into();
    let mut started = start(Order { config, source, traced, data, ray: options.ray.as_deref() })?;
    started.warnings.extend(started.plan.data.iter().flat_map(|data| data.steps.warnings.clone()));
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
        .and_then(|logger| {
            plan.data.iter().try_for_each(|data| data.keep_in(logger.dir())).map(|()| logger)
        })
        .and_then(|logger| Writer::new(plan.clone(), logger, state, options.trace, options.quiet));
    Ok(writer.inspect_err(|_| mailbox.give_up(&plan.halt))?.run(&mailbox, &mut witness))
}
