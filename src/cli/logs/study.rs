//! `rlkit logs show`, of a sweep or a search.

use std::fmt::Write;
use std::path::Path;

use serde_json::json;

use super::{compare, list, to_the_second};
use crate::cli::table::{Align, Table};
use crate::cli::{Global, output};
use crate::run::naming::{self, Name};
use crate::run::settings::Settings;
use crate::run::{self, Overview, Run, Status};
use crate::sweep::study::{Kind, Study};
use crate::sweep::tune::Tried;
use crate::terminal::{self, figure, grouped, one_line};
use crate::{Result, parallel, secret};

/// How many of a search's trials are listed.
const BEST_TRIALS: usize = 10;

pub(super) fn show(dir: &Path, global: &Global) -> Result<()> {
    let study = Study::open(dir)?;
    let planned = study.runs()?;
    let read =
        |run: &Run| run.log.exists().then(|| Overview::read(run).map_err(terminal::warn).ok())?;
    let runs = Vec::from_iter(parallel::map(&planned, read).into_iter().flatten());
    let (ranking, waiting, trials) = match &study.kind {
        Kind::Sweep(plan, _) => (Some(plan.ranking(&planned)?), planned.len() - runs.len(), None),
        Kind::Search(plan) if study.has_result() => (
            plan.ranking(&run::members(dir)?).map_err(terminal::warn).ok(),
            0,
            Some(plan.trials(dir)?),
        ),
        Kind::Search(plan) => (None, 0, Some(plan.trials(dir)?)),
    };
    let status = status(&study, &runs, waiting);
    if global.json {
        let groups = ranking
            .as_ref()
            .map_or(json!([]), |ranking| compare::to_json(ranking)["groups"].take());
        let settings = parallel::map(&runs, Settings::of);
        let varying = naming::varying(&Vec::from_iter(&settings));
        let mut shown = json!({
            "id": study.id,
            "kind": study.noun(),
            "dir": dir.to_string_lossy(),
            "status": status,
            "started": study.started,
            "metric": study.metric,
            "minimize": study.minimize,
            "groups": groups,
            "runs": list::to_json(&list::with_settings(runs), Some(varying)),
            "waiting": waiting,
        });
        trials.iter().for_each(|trials| shown["trials"] = secret::redact(&json!(trials)));
        return output::json(&shown);
    }
    let count = |word: &&str| runs.iter().filter(|run| run.status.to_string() == *word).count();
    let counts =
        list::STATUSES.iter().map(|word| (count(word), *word)).chain([(waiting, "not started")]);
    let counts = Vec::from_iter(
        counts.filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")),
    );
    let mut text = String::new();
    for (label, value) in [
        (study.noun(), study.id.clone()),
        ("status", status.to_string()),
        ("runs", counts.join(", ")),
        ("started", to_the_second(&study.started)),
        (
            "ranks by",
            format!(
                "{}, {} first",
                study.metric,
                if study.minimize { "lowest" } else { "highest" }
            ),
        ),
        ("folder", dir.display().to_string()),
    ] {
        let _ = writeln!(text, "{label:<9}{}", one_line(&value));
    }
    let errors = runs
        .iter()
        .filter_map(|run| Some((run.run.folder_name(), run.error.as_ref()?.lines().next()?)));
    let errors = String::from_iter(
        errors
            .take(5)
            .map(|(id, error)| format!("\n{}", one_line(&format!("{id} failed: {error}")))),
    );
    let ranking =
        ranking.filter(|ranking| ranking.groups.iter().any(|group| !group.runs.is_empty()));
    ranking.iter().for_each(|ranking| text += &format!("\n{}\n", compare::table(ranking)));
    match trials {
        Some(trials) => text += &format!("\n{}\n", best_trials(trials, &study)),
        None if !runs.is_empty() => text += &format!("\n{}\n", list::brief(runs)),
        None => {}
    }
    output::line((text + &errors).trim_end())
}

fn status(study: &Study, runs: &[Overview], waiting: usize) -> Status {
    let all_are =
        |statuses: &[Status]| waiting == 0 && runs.iter().all(|run| statuses.contains(&run.status));
    match study.kind {
        _ if study.is_running() => Status::Running,
        Kind::Search(_) if study.has_result() => Status::Finished,
        Kind::Sweep(..) if all_are(&[Status::Finished]) => Status::Finished,
        _ if all_are(&[Status::Finished, Status::Failed])
            && runs.iter().any(|run| run.status == Status::Failed) =>
        {
            Status::Failed
        }
        _ => Status::Interrupted,
    }
}

/// Those that finished come first, since an early score is not the same thing.
fn best_trials(mut trials: Vec<Tried>, study: &Study) -> Table {
    let cost =
        |tried: &Tried| tried.value.map_or(f64::INFINITY, |x| if study.minimize { x } else { -x });
    trials.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
    trials.sort_by_key(|tried| tried.status != "finished");
    let figures = ["score", "trial", "steps"].map(|title| (title, Align::Right));
    let best =
        format!("settings of the best {} of {}", trials.len().min(BEST_TRIALS), trials.len());
    let mut table =
        Table::new(figures.into_iter().chain(["status", &best].map(|title| (title, Align::Left))));
    for Tried { trial, overrides, status, steps, value, .. } in trials.into_iter().take(BEST_TRIALS)
    {
        let settings = Name { settings: overrides, ..Name::default() }.published();
        let settings = if trial == 0 { "your config".into() } else { settings };
        table.row([
            value.map_or("-".into(), figure),
            trial.to_string(),
            grouped(steps),
            status.into(),
            settings,
        ]);
    }
    table.wrapping(terminal::width().into())
}
