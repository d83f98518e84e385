//! `agent-flow.jsonl` itself.

use std::fs;

use flowledger::{Filter, Reader, Seq, journal::Reach, verify};

use super::{Site, id};
use crate::{flow_view::dispatch, selection::Harness, world::step};

const FILE: &str = "workflows/alpha/agent-flow.jsonl";

impl Site {
    /// The file's lines, once the writer has caught up with it.
    async fn file(&mut self) -> Vec<String> {
        self.reopen().await;
        let text = fs::read_to_string(self.harness.0.path().join(FILE)).unwrap();
        text.lines().map(str::to_owned).collect()
    }

    fn start_calls(&self, numbers: std::ops::Range<usize>) {
        numbers.for_each(|number| self.flow.observe(step(&format!("pre c{number}"))).unwrap());
    }
}

#[tokio::test]
async fn the_file_is_cut_back_and_the_history_is_not() {
    let mut site = Site::listing(&["alpha"]).await;
    site.start_calls(0..999);
    let before = site.file().await;
    assert_eq!(before.len(), 999);
    site.start_calls(999..1000);
    let after = site.file().await;
    assert_eq!((after.len(), &after[..499]), (500, &before[500..]));
    assert_eq!(site.flow.dispatches(Filter::all()).await.unwrap().len(), 1000);
    assert_eq!(site.rows("alpha").await.len(), 1000);
}

#[tokio::test]
async fn a_deleted_file_is_written_again() {
    let mut site = Site::listing(&["alpha"]).await;
    site.start_calls(0..2);
    let before = site.file().await;
    site.flow.shutdown().await.unwrap();
    fs::remove_file(site.harness.0.path().join(FILE)).unwrap();
    site.reopen().await;
    assert_eq!(site.file().await, before);
}

#[tokio::test]
async fn the_plugins_own_file_is_read_untouched_and_then_taken_in_once() {
    let theirs = [dispatch("mason"), r#"{"v":2,"kind":"new"}"#.into(), dispatch("potter")];
    for text in
        [theirs.join("\n") + "\n", format!("\u{feff}{}\r\n\r\n{{\"v\":1,\"ts", theirs.join("\r\n"))]
    {
        let harness = Harness::listing(&["alpha"]);
        harness.write(FILE, &text);
        let before = Reader::new(harness.0.path()).flow_view(&id("alpha"), 50).await.unwrap();
        assert_eq!(before.events.len(), 2);

        let mut site = Site::open(harness, |builder| builder).await;
        site.play("pre c1").await.unwrap();
        assert_eq!(site.file().await[..3], theirs);
        site.reopen().await;
        let after = site.session("s1").flow_view(50).await.unwrap();
        assert_eq!(after.events[1..], before.events);
        assert_eq!(verify(site.harness.0.path()).await.unwrap().damage, []);
    }
}

#[tokio::test]
async fn rows_of_a_long_original_that_leave_the_file_stay_in_the_journal() {
    let harness = Harness::listing(&["alpha"]);
    let theirs: Vec<_> = (0..1200).map(|number| dispatch(&format!("role-{number}!"))).collect();
    harness.write(FILE, theirs.join("\n"));
    let mut site = Site::open(harness, |builder| builder).await;
    site.play("pre c1").await.unwrap();
    assert!(site.file().await.len() < 1000);
    let reader = site.flow.reader();
    let alpha = reader.workflows().await.unwrap().remove(0);
    let commits = reader.commits(&alpha, Seq::ZERO, Reach::Written).await.unwrap();
    let journal: String = commits.iter().map(|commit| commit.commit.get()).collect();
    assert!((0..1200).all(|number| journal.contains(&format!("role-{number}!"))));
}
