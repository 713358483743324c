//! The commands that repeat a study. They are made from its configs, so they need none of its files
//! but the user's own code and data.

use serde_json::Value;

use crate::config;
use crate::digest::sha256;
use crate::run::naming::partition;
use crate::run::settings::Settings;
use crate::run::{Overview, Run, publish};
use crate::secret::REDACTED;
use crate::sweep::ranking::Ranking;
use crate::terminal::{one_line, shell_word};

/// What a run's published config has for the first values of keys that a resume changed.
const BEGAN_WITH: &str = "began_with";

pub(super) fn line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(words.into_iter().map(|word| shell_word(word.as_ref()))).join(" ")
}

/// `KEY=VALUE` for all that a published config has set. Its files are taken to be in the working folder.
/// All that was left out is called redacted, which rlkit refuses to train with.
pub(super) fn settings(config: &Value) -> Option<Vec<String>> {
    let mut config = config.clone();
    config.as_object_mut()?.shift_remove(BEGAN_WITH);
    Some(
        config::as_overrides(&config)?
            .iter()
            .map(|setting| setting.replace("…/", "").replace(publish::LEFT_OUT, REDACTED))
            .collect(),
    )
}

/// For each group of the `ranking`, and then for a report of them with these `options`.
pub(super) fn of_groups(
    runs: &[Run],
    configs: &[(Value, Settings)],
    ranking: &Ranking,
    options: &[String],
) -> Vec<String> {
    let (mut lines, mut ids, mut labels) = (Vec::new(), Vec::new(), Vec::new());
    // So that another report's runs, in the same folder, are never taken for these.
    let stamp = sha256(
        Value::from_iter(configs.iter().map(|(config, _)| config.clone())).to_string().as_bytes(),
    );
    let without_seed = |index: usize| {
        let mut config = configs[index].0.clone();
        config.as_object_mut().map(|keys| keys.shift_remove("seed"));
        config
    };
    let mut groups = Vec::from_iter(ranking.groups.iter().map(|group| &group.of));
    groups.sort_by_key(|group| group.members[0]);
    for group in groups {
        lines.push(format!("# {}", one_line(&group.full_published_name())));
        // A label may have pooled several configs.
        for members in partition(&group.members, without_seed) {
            let config = without_seed(members[0]);
            let Some(settings) = settings(&config).filter(|_| configs[members[0]].1.is_of_training)
            else {
                lines.extend(
                    members.iter().filter_map(|&index| own_loop(&runs[index], &configs[index].0)),
                );
                continue;
            };
            if let Some(changed) = config[BEGAN_WITH].as_object() {
                let keys = Vec::from_iter(changed.keys().map(|key| one_line(key))).join(", ");
                lines.push(format!(
                    "# A resume changed {keys} on the way. This has the last values throughout."
                ));
            }
            let mut seeds = Vec::from_iter(
                members.iter().filter_map(|&index| configs[index].0["seed"].as_u64()),
            );
            seeds.sort_unstable();
            seeds.dedup();
            for seeds in seeds.chunk_by(|a, b| b - a == 1) {
                let id = format!("repeat-{}-{}", &stamp[..6], ids.len() + 1);
                let command = match seeds.len() {
                    1 => format!("rlkit train --id {id}"),
                    count => format!("rlkit sweep --id {id} --seeds {count}"),
                };
                lines.push(format!("{command} seed={} {}", seeds[0], line(&settings)));
                ids.push(id);
            }
            labels.extend(group.label.iter().map(|label| format!("--label={label}")));
        }
    }
    if !ids.is_empty() {
        let words = ids.iter().chain(options).chain(&labels);
        lines.extend([
            match configs.iter().all(|(_, settings)| settings.is_of_training) {
                true => "# The report".into(),
                false => "# The report. Add the ids that the other programs' runs get.".into(),
            },
            format!("rlkit report {} -o repeated.html", line(words)),
        ]);
    }
    lines
}

/// The command of a run that another program has logged.
fn own_loop(run: &Run, config: &Value) -> Option<String> {
    let command = Overview::read(run).ok()?.header.command;
    (!command.is_empty()).then(|| line(publish::command(&command, config)))
}
