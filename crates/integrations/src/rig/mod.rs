//! Records the subagents of a host that is built on [rig](rig_agent). `docs/rig.md` is the guide.
//!
//! ```
//! use flowledger::Session;
//! use flowledger_integrations::rig::Adapter;
//! use rig_agent::{Agent, AgentBuilder};
//!
//! fn lead(builder: AgentBuilder, session: Session, reviewer: Agent, tester: Agent) -> Agent {
//!     let ledger = Adapter::new(session);
//!     builder
//!         .add_hook(ledger.hook())
//!         .dynamic_tool(ledger.subagent(reviewer))
//!         .dynamic_tool(ledger.background_subagent(tester))
//!         .dynamic_tool(ledger.join_tool())
//!         .build()
//! }
//! ```

mod call;
mod hook;
mod subagent;
mod tools;

use std::{
    collections::HashMap,
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak, atomic::AtomicU64},
    time::SystemTime,
};

use flowledger::{Role, Session, SessionId};
use parking_lot::Mutex;
use rig_agent::tool::ToolContext;
use rig_core::tool::ContextValue;
use serde::{Deserialize, Serialize};

pub use self::hook::Hook;
use self::{call::Call, tools::Replies};

/// Makes the hook and the tools that tie rig agents to a ledger. Clones share what they know.
///
/// It knows tools by name, so a name must mean one thing among all the agents that share it.
#[derive(Clone)]
pub struct Adapter(Arc<Shared>);

struct Shared {
    session: Session,
    /// Numbers the calls from a random start, since rig's own ids begin again in each process.
    next_call: AtomicU64,
    tools: Mutex<HashMap<String, Kind>>,
    /// Calls that the hook has let through, until their tool picks them up.
    passed: Mutex<Vec<Weak<Call>>>,
    replies: Mutex<Replies>,
}

/// What a tool is to the hook.
#[derive(Clone)]
enum Kind {
    /// Somebody else's tool, which runs a subagent.
    Tracked(Role),
    /// One of ours, which runs a subagent.
    Subagent(Role),
    /// One of ours, which only needs to know who calls.
    Served,
}

/// The session that a run acts as. Put it in a run's [`ToolContext`] where one agent serves many.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller(pub SessionId);

impl ContextValue for Caller {
    const KEY: &'static str = "flowledger.caller";
}

impl Adapter {
    /// Runs act as `session`, unless their context names another [`Caller`].
    pub fn new(session: Session) -> Self {
        Self(Arc::new(Shared {
            session,
            next_call: RandomState::new().hash_one(SystemTime::now()).into(),
            tools: Mutex::default(),
            passed: Mutex::default(),
            replies: Mutex::default(),
        }))
    }

    /// The hook, which every top-level agent needs. Subagents are given it. Add it before others.
    pub fn hook(&self) -> Hook {
        Hook::new(self.clone())
    }

    /// Has the hook admit and record each call of the tool `name`, such as one that
    /// [`Agent::into_tool`](rig_agent::Agent::into_tool) made. What happens inside it is not seen.
    #[must_use]
    pub fn track(self, name: &str) -> Self {
        self.register(name, Kind::Tracked(Role::new(name)));
        self
    }

    fn register(&self, name: &str, kind: Kind) {
        self.0.tools.lock().insert(name.to_owned(), kind);
    }

    fn caller(&self, context: Option<&ToolContext>) -> Result<Session, String> {
        let named = context.map(ToolContext::get).transpose().map_err(|error| error.to_string())?;
        let Some(Caller(id)) = named.flatten() else { return Ok(self.0.session.clone()) };
        self.0.session.flow().session(id).map_err(|error| error.to_string())
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Adapter").field(self.0.session.id()).finish()
    }
}
