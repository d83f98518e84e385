//! What a card's permission level lets an agent do, when it asks.

use std::path::{Component, Path, PathBuf};

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, SelectedPermissionOutcome,
    ToolKind,
};
use flowledger::board::Permission;

use super::call::Call;

#[derive(Clone)]
pub(super) struct Rights {
    pub(super) level: Permission,
    /// The workspace's real path.
    pub(super) directory: PathBuf,
    pub(super) allows_commands: bool,
}

impl Rights {
    pub(super) fn cover(&self, call: &Call) -> bool {
        if self.level == Permission::DangerFullAccess {
            return true;
        }
        let stays_inside = call.paths.iter().all(|path| self.contains(path));
        let may_write = self.level == Permission::WorkspaceWrite && stays_inside;
        match call.kind {
            ToolKind::Read => stays_inside && !call.paths.is_empty(),
            // With no path, it searches the working directory.
            ToolKind::Search => stays_inside,
            ToolKind::Think => true,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => {
                may_write && !call.paths.is_empty()
            }
            ToolKind::Execute | ToolKind::Fetch => may_write && self.allows_commands,
            _ => call.is_dispatch() || call.own_tool().is_some(),
        }
    }

    /// Follows links as far as the path exists. The rest must go straight down.
    fn contains(&self, path: &Path) -> bool {
        let path = self.directory.join(path);
        let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
        existing.is_some_and(|existing| {
            let mut rest = path.components().skip(existing.components().count());
            existing.canonicalize().is_ok_and(|real| real.starts_with(&self.directory))
                && rest.all(|part| matches!(part, Component::Normal(_)))
        })
    }

    /// An agent that is told "always" stops asking, so only full access ever says that.
    pub(super) fn answer(
        &self,
        is_permitted: bool,
        options: &[PermissionOption],
    ) -> RequestPermissionOutcome {
        use PermissionOptionKind::{AllowAlways, AllowOnce, RejectAlways, RejectOnce};
        let kinds: &[_] = match (is_permitted, self.level) {
            (true, Permission::DangerFullAccess) => &[AllowOnce, AllowAlways],
            (true, _) => &[AllowOnce, RejectOnce],
            (false, _) => &[RejectOnce, RejectAlways],
        };
        match kinds.iter().find_map(|kind| options.iter().find(|option| option.kind == *kind)) {
            Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            )),
            None => RequestPermissionOutcome::Cancelled,
        }
    }
}
