//! The workflows that have a journal, whether or not they have been used since opening.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::selection::Active;

#[derive(Default)]
pub(super) struct Known {
    oldest_first: Vec<Active>,
    places: HashMap<PathBuf, usize>,
}

impl Known {
    pub(super) fn all(&self) -> &[Active] {
        &self.oldest_first
    }

    pub(super) fn at(&self, dir: &Path) -> Option<Active> {
        self.places.get(dir).map(|place| self.oldest_first[*place].clone())
    }

    /// Those in any of `dirs`, each once.
    pub(super) fn among(&self, dirs: &[PathBuf]) -> Vec<Active> {
        let mut places: Vec<_> = dirs.iter().filter_map(|dir| self.places.get(dir)).collect();
        places.sort_unstable();
        places.dedup();
        places.into_iter().map(|place| self.oldest_first[*place].clone()).collect()
    }

    /// A directory stays with the first workflow that was seen in it.
    pub(super) fn learn_of(&mut self, workflows: impl IntoIterator<Item = Active>) {
        for active in workflows {
            self.places.entry(active.dir.clone()).or_insert_with(|| {
                self.oldest_first.push(active);
                self.oldest_first.len() - 1
            });
        }
    }
}
