//! Shares registers and buffers among values whose lives do not overlap, so that few stay in cache.

use std::collections::HashMap;

use super::matrix::{Class, Slot};
use super::step::Step;

/// The buffers of all of an executor's programs, which never run at once.
#[derive(Default)]
pub(super) struct Pool {
    pub classes: Vec<Class>,
}

impl Pool {
    /// Replaces each slot of `steps`, which is an index into `classes`. Gives the number of
    /// registers, and each buffer that is used with its floats for a row.
    pub fn allocate(
        &mut self,
        steps: &mut [Step],
        classes: &[Class],
    ) -> (usize, Vec<(Slot, usize)>) {
        let mut last_use = vec![0; classes.len()];
        for (index, step) in steps.iter_mut().enumerate() {
            step.slots().into_iter().for_each(|slot| last_use[*slot] = index);
        }
        let mut free: HashMap<Class, Vec<Slot>> = HashMap::new();
        for (slot, class) in self.classes.iter().enumerate().rev() {
            free.entry(*class).or_default().push(slot);
        }
        let (mut given, mut registers, mut buffers) = (vec![None; classes.len()], 0, vec![]);
        for (index, step) in steps.iter_mut().enumerate() {
            let mut ended = vec![];
            for slot in step.slots() {
                let (value, class) = (*slot, classes[*slot]);
                *slot = *given[value].get_or_insert_with(|| {
                    free.entry(class).or_default().pop().unwrap_or_else(|| match class {
                        Class::Register => {
                            registers += 1;
                            registers - 1
                        }
                        _ => {
                            self.classes.push(class);
                            self.classes.len() - 1
                        }
                    })
                });
                if class != Class::Register {
                    buffers.push((*slot, class.floats_per_row()));
                }
                if last_use[value] == index && !ended.contains(&(class, *slot)) {
                    ended.push((class, *slot));
                }
            }
            // Only now, so that no step writes to what it reads.
            ended.into_iter().for_each(|(class, slot)| free.entry(class).or_default().push(slot));
        }
        buffers.sort_unstable();
        buffers.dedup();
        (registers, buffers)
    }
}
