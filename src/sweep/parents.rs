//! The policies that a sweep's runs are fine-tuned from.
//!
//! The sweep keeps a copy of each, so that its last run starts from the same weights as its first,
//! whatever has become of their run meanwhile.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::Sweep;
use super::plan::Member;
use crate::Result;
use crate::train::parent::Parent;

/// What one value of `init_from` stood for.
#[derive(Serialize, Deserialize)]
pub(super) struct Kept {
    id: String,
    /// In the sweep's folder.
    file: String,
}

impl Sweep {
    /// Copies the parents that it has not got yet. One that cannot be found is left for its runs to
    /// report.
    pub(super) fn keep_parents(&mut self) -> Result<()> {
        let points: Vec<Vec<String>> = self
            .plan
            .points()
            .into_iter()
            .map(|(_, ids)| ids.into_iter().cloned().collect())
            .collect();
        for ids in points {
            let name = self.plan.config_of(&self.plan.runs[&ids[0]])?.init_from;
            let Some(name) = name.filter(|name| !self.plan.parents.contains_key(name)) else {
                continue;
            };
            // In a sweep that was stored without copies, runs may have begun already.
            let begun = ids.iter().find_map(|id| Parent::of(self.runs_dir(), &self.run(id)).ok());
            let found = begun.map_or_else(|| Parent::named(self.runs_dir(), name.as_ref()), Ok);
            let Ok(parent) = found else { continue };
            let file = format!("parent-{}.safetensors", self.plan.parents.len());
            let id = parent.id.clone();
            parent.copy_to(&self.dir.join(&file))?;
            self.plan.parents.insert(name, Kept { id, file });
        }
        Ok(())
    }

    /// What tells `rlkit train` to start this run from the sweep's copy.
    pub(super) fn parent_flags(&self, run: &Member) -> Option<[OsString; 2]> {
        let name = self.plan.config_of(run).ok()?.init_from?;
        let Kept { id, file } = self.plan.parents.get(&name)?;
        let copy =
            OsString::from_iter(["--parent-copy=".as_ref(), self.dir.join(file).as_os_str()]);
        Some([format!("--parent={id}").into(), copy])
    }
}
