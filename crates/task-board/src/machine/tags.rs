//! The two actions that cover every card with some tag.

use super::{Decider, Event};
use crate::{Change, Refusal, Tag, Task, TaskInput, input::checked_tag_name, refusal::require};

impl Decider<'_> {
    pub(super) fn rename_tag(&mut self, from: &str, to: &str) -> Result<(), Refusal> {
        let (from, to) = (checked_tag_name(from)?, checked_tag_name(to)?);
        let holders = self.replace_tag(from, |task, tag| {
            (from == to || !task.has_tag(to)).then(|| Tag { name: to.to_owned(), ..tag.clone() })
        });
        if holders == 0 { Err(Refusal::TagNotFound(from.to_owned())) } else { Ok(()) }
    }

    pub(super) fn delete_tag(&mut self, name: &str) -> Result<(), Refusal> {
        require(!name.trim().is_empty(), || "the tag name is blank".into())?;
        self.replace_tag(name.trim(), |_, _| None);
        Ok(())
    }

    /// Returns how many cards have the tag.
    fn replace_tag(&mut self, name: &str, with: impl Fn(&Task, &Tag) -> Option<Tag>) -> usize {
        let state = self.state;
        let holders: Vec<_> = state.tagged(name).collect();
        for task in &holders {
            let replaced =
                |tag: &Tag| if tag.name == name { with(task, tag) } else { Some(tag.clone()) };
            let tags: Vec<_> = task.tags.iter().filter_map(replaced).collect();
            if tags != task.tags {
                self.void_confirmations(state.lineage(task));
                let patch = Box::new(TaskInput { tags: Change::Set(tags), ..TaskInput::default() });
                self.emit(Event::TaskUpdated { task_id: task.id.clone(), patch });
            }
        }
        holders.len()
    }
}
