use futures_util::future::BoxFuture;

use crate::ids::SessionId;

/// How the board asks the pipeline about a session's dispatches, without depending on it.
pub trait OpenWork: Send + Sync + 'static {
    /// How many dispatches of `session` and its descendants are running, after every signal that
    /// was accepted before this call.
    fn running(&self, session: &SessionId) -> BoxFuture<'static, Result<usize, NoAnswer>>;

    /// Completes when none of them is running, with the children (or calls) that were lost.
    fn settled(&self, session: &SessionId) -> BoxFuture<'static, Result<Vec<String>, NoAnswer>>;
}

/// The pipeline could not say. Whatever depends on the answer must stay shut.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot tell whether dispatches are running: {0}")]
pub struct NoAnswer(pub String);
