//! What the client library logs.

use std::cell::RefCell;

use crate::support::{Site, start};

thread_local! {
    /// Set on the thread of the one test that listens.
    static HEARD: RefCell<Option<String>> = const { RefCell::new(None) };
}

struct Listener;

impl log::Log for Listener {
    fn enabled(&self, _: &log::Metadata) -> bool {
        HEARD.with_borrow(Option::is_some)
    }

    fn log(&self, record: &log::Record) {
        HEARD.with_borrow_mut(|heard| {
            heard.iter_mut().for_each(|heard| *heard += &record.args().to_string());
        });
    }

    fn flush(&self) {}
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_record_or_snapshot_is_logged() {
    let site = Site::new();
    log::set_logger(&Listener).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    HEARD.set(Some(String::new()));
    let flow = site.host("a").open().await.unwrap();
    for number in 0..150 {
        flow.record(start("lead", &format!("private-{number}"))).await.unwrap();
    }
    flow.shutdown().await.unwrap();

    let heard = HEARD.take().unwrap();
    assert!(
        heard.contains("with parameters")
            && heard.contains("INSERT INTO flowledger.snapshot_parts")
    );
    let as_bytes = format!("{:?}", b"private");
    assert!(!heard.contains("private") && !heard.contains(as_bytes.trim_matches(['[', ']'])));
}
