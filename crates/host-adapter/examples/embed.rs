//! A host that runs three children under a cap, and joins them.

use flowledger::{Answer, Cap, Flow};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let flow = Flow::builder(dir.path()).cap(Cap::per_caller(2).queue()).open().await?;
    let lead = flow.session("chat-42")?;

    for file in ["lexer.rs", "parser.rs", "printer.rs"] {
        // Waits for a slot. A ticket that is dropped records its dispatch as lost.
        let ticket = lead.dispatch(file, "reviewer", &format!("Review {file}")).await?;
        tokio::spawn(async move {
            // The child agent runs here.
            ticket.finish(Answer::ok()).await
        });
    }

    let report = lead.join().all().await?.ack().await?;
    for dispatch in &report.dispatches {
        println!("{}: {}", dispatch.call_id, dispatch.status);
    }
    Ok(flow.shutdown().await?)
}
