//! Connects flowledger to other people's services, one cargo feature each.
//!
//! | Feature | Module | Gives |
//! |---|---|---|
//! | `acp` | `acp` | a host that runs the board's cards on any agent that speaks the Agent Client Protocol |
//! | `mcp` | `mcp` | the agent tools over the Model Context Protocol |
//! | `judge` | `judge` | an acceptance judge on OpenAI-compatible and Anthropic endpoints |
//! | `rig` | `rig` | a hook, subagents and tools for the rig agent framework |

#[cfg(feature = "acp")]
pub mod acp;
#[cfg(feature = "judge")]
pub mod judge;
#[cfg(feature = "mcp")]
pub mod mcp;
#[cfg(feature = "rig")]
pub mod rig;
