//! Kills a host in the middle of a fan-out, and opens its ledger again.
//!
//! ```text
//! cargo run --example crash_and_recover
//! ```
//!
//! The program starts itself a second time to be that host.

use std::{
    env,
    error::Error,
    io::{self, BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use flowledger::{Answer, Filter, Flow, Reader, Status};

type Result = std::result::Result<(), Box<dyn Error>>;

const IN_MID_FAN_OUT: &str = "two have ended, two are at work";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    match env::args_os().nth(1) {
        Some(dir) => host(dir.as_ref()).await,
        None => crash_and_recover().await,
    }
}

async fn host(dir: &Path) -> Result {
    let flow = Flow::builder(dir).open().await?;
    let lead = flow.session("lead")?;
    let parser = lead.dispatch("c1", "reviewer", "Review the parser").await?;
    let lexer = lead.dispatch("c2", "reviewer", "Review the lexer").await?;
    let tests = lead.dispatch("c3", "tester", "Run the tests").await?;
    let tester = tests.child("tester").await?;
    let _bisect = tester.dispatch("c4", "explorer", "Bisect the failure").await?;

    parser.finish(Answer::ok()).await?;
    lexer.finish(Answer::error()).await?;
    println!("{IN_MID_FAN_OUT}");
    // Stands for the children's work. The kill comes first, so no destructor runs.
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

async fn crash_and_recover() -> Result {
    let dir = tempfile::tempdir()?;
    let mut host = Command::new(env::current_exe()?)
        .arg(dir.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut news = String::new();
    BufReader::new(host.stdout.take().ok_or("no pipe")?).read_line(&mut news)?;
    host.kill()?;
    println!("The host said \"{}\", and was killed ({}).\n", news.trim(), host.wait()?);
    assert_eq!(news.trim(), IN_MID_FAN_OUT);

    println!("What it left on disk:\n\n{}", Reader::new(dir.path()).tree(Filter::all()).await?);

    // Its lock died with it. Opening counts as a restart, so what was running is lost: not failed,
    // since nobody saw how it ended.
    let flow = Flow::builder(dir.path()).open().await?;
    println!("After the restart:\n\n{}", flow.tree().await?);
    let dispatches = flow.dispatches(Filter::all()).await?;
    let found: Vec<_> = dispatches.iter().map(|it| (it.session.as_str(), it.status)).collect();
    let expected = [
        ("lead", Status::Ok),
        ("lead", Status::Error),
        ("lead", Status::Lost),
        ("tester", Status::Lost),
    ];
    assert_eq!(found, expected);

    // The lead has forgotten every id, and still gets all that it is owed.
    let report = flow.session("lead")?.join().await?.ack().await?;
    let lost = report.lost().count();
    println!("The lead's join returns {} results, {lost} of them lost.", report.uncollected);
    assert_eq!((report.done, report.uncollected, lost), (true, 3, 1));
    Ok(flow.shutdown().await?)
}
