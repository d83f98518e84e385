//! Listing and counting cards. Only a search for text looks at cards that it does not return.

use super::{State, index::Class};
use crate::{Filter, Status, Task, TaskId};

impl Filter {
    fn admits(&self, class: &Class) -> bool {
        (self.include_archived || !class.is_archived)
            && (self.include_hidden || !class.is_hidden)
            && (!self.roots_only || class.is_root)
            && self.status.is_none_or(|status| class.status == status)
    }
}

/// `query` is in lower case.
fn mentions(task: &Task, query: &str) -> bool {
    let tags = task.tags.iter().map(|tag| &tag.name);
    let mut texts = [&task.title, &task.description, &task.prompt].into_iter().chain(tags);
    task.id.as_str().eq_ignore_ascii_case(query)
        || texts.any(|text| text.to_lowercase().contains(query))
}

impl State {
    /// How many cards `filter` chooses, and the first of them in stored order.
    pub(crate) fn find(&self, filter: &Filter) -> (usize, Vec<&Task>) {
        let limit = filter.limit.unwrap_or(usize::MAX);
        let tag = filter.tag.as_deref().map(str::trim);
        let query = filter.query.as_ref().map(|text| text.trim().to_lowercase());
        let query = query.filter(|text| !text.is_empty());
        let groups: Vec<_> = match (&filter.parent_id, tag) {
            (Some(parent), _) => self.index.children.get(parent).into_iter().collect(),
            (None, Some(tag)) => self.index.tagged.get(&tag.into()).into_iter().collect(),
            (None, None) => {
                let classes = self.index.classes.groups();
                classes.filter(|(class, _)| filter.admits(class)).map(|(_, group)| group).collect()
            }
        };
        let is_chosen = |id: &TaskId| {
            self.cards.get(id).is_some_and(|card| {
                card.keys.class.is_some_and(|class| filter.admits(&class))
                    && tag.is_none_or(|tag| card.keys.tags.iter().any(|held| held == tag))
                    && query.as_ref().is_none_or(|query| mentions(card.task.get(), query))
            })
        };
        let (total, mut found): (_, Vec<_>) =
            if filter.parent_id.is_none() && tag.is_none() && query.is_none() {
                let first = groups.iter().flat_map(|group| group.iter().take(limit));
                (groups.iter().map(|group| group.len()).sum(), first.collect())
            } else {
                let all: Vec<_> =
                    groups.into_iter().flatten().filter(|(_, id)| is_chosen(id)).collect();
                (all.len(), all)
            };
        found.sort_by_key(|(serial, _)| **serial);
        (total, self.all(found.into_iter().take(limit).map(|(_, id)| id)).collect())
    }

    /// How many cards a column shows.
    pub(crate) fn count_in(&self, status: Status) -> usize {
        self.count(|class| class.status == status && !class.is_archived && !class.is_hidden)
    }

    pub(crate) fn count_archived(&self) -> usize {
        self.count(|class| class.is_archived)
    }

    fn count(&self, is_wanted: impl Fn(&Class) -> bool) -> usize {
        let wanted = self.index.classes.groups().filter(|(class, _)| is_wanted(class));
        wanted.map(|(_, group)| group.len()).sum()
    }

    /// Every card with this tag, in stored order.
    pub(super) fn tagged<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Task> + use<'a> {
        self.all(self.index.tagged.under(&name.into()))
    }

    /// The first card that is not archived and whose schedule has an error.
    pub(crate) fn first_schedule_error(&self) -> Option<&Task> {
        self.all(self.index.schedule_errors.under(&())).next()
    }
}
