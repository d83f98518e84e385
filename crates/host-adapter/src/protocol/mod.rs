//! The API as JSON, one object per line: what `flowledger drive` speaks.
//!
//! ```
//! use flowledger::{Flow, Storage, protocol::Server};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let flow = Flow::builder(Storage::memory()).open().await?;
//! let requests = br#"{"id":1,"op":"admit","session":"s1","callId":"c1"}"#;
//! let mut replies = Vec::new();
//! Server::new(flow).serve(&requests[..], &mut replies).await?;
//! assert_eq!(replies, b"{\"ok\":true,\"id\":1}\n");
//! # Ok(())
//! # }
//! ```

mod board;
mod claim;
mod execute;
mod reply;
mod request;
mod stream;

pub use flowledger_ledger::input::LINE_BYTES_MAX as REQUEST_BYTES_MAX;

pub use self::{
    claim::JudgeScript,
    execute::Server,
    reply::{Failure, Reply},
    request::{Admit, Call, JoinFor, JoinRequest, Request},
};
