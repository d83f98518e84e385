use flowledger::{
    Cap, Signal,
    protocol::{REQUEST_BYTES_MAX, Request, Server},
};
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::world::{World, step};

async fn serve(world: &World, input: impl tokio::io::AsyncRead + Unpin) -> Vec<Value> {
    let (server, mut output) = (Server::new(world.flow.clone()), Vec::new());
    let server = server.simulated(world.clock.clone());
    let served = tokio::time::timeout(crate::world::MINUTE, server.serve(input, &mut output));
    served.await.unwrap().unwrap();
    str::from_utf8(&output).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

/// Sends all requests at once. Each is JSON, or a step in the notation of [`step`].
async fn pipeline(world: &World, requests: &[Value]) -> Vec<Value> {
    let line = |request: &Value| match request.as_str() {
        Some(text) => json!(step(text)).to_string() + "\n",
        None => request.to_string() + "\n",
    };
    serve(world, requests.iter().map(line).collect::<String>().as_bytes()).await
}

fn with_id<'a>(replies: &'a [Value], id: &str) -> &'a Value {
    replies.iter().find(|reply| reply["id"] == id).unwrap()
}

fn admit(call: &str, wait_ms: u64) -> Value {
    json!({"op": "admit", "session": "s1", "callId": call, "waitMs": wait_ms, "id": call})
}

#[tokio::test]
async fn a_query_sees_every_earlier_request_and_no_later_one() {
    let mut requests = Vec::new();
    for number in 0..200 {
        requests.push(format!("pre c{number}").into());
        requests.push(json!({"op": "dispatches", "latest": 1, "id": number}));
    }
    let replies = pipeline(&World::new().await, &requests).await;
    assert_eq!(replies.len(), 400);
    for (number, pair) in replies.chunks(2).enumerate() {
        assert_eq!((&pair[0], &pair[1]["id"]), (&json!({"ok": true}), &json!(number)));
        assert_eq!(pair[1]["dispatches"][0]["callId"], format!("c{number}"));
    }
}

#[tokio::test]
async fn admissions_keep_their_order_even_when_the_queue_is_full() {
    let world = World::with(|builder| builder.cap(Cap::per_caller(1)).queue_capacity(1)).await;
    let requests =
        [admit("c1", 0), "pre c1".into(), admit("c2", 0), "post c1 error".into(), admit("c3", 0)];
    let codes: Vec<_> =
        pipeline(&world, &requests).await.into_iter().map(|reply| reply["code"].clone()).collect();
    assert_eq!(json!(codes), json!([null, null, "cap-reached", null, null]));
}

#[tokio::test]
async fn a_queued_admission_gets_the_next_slot_or_times_out() {
    let world = World::with(|builder| builder.cap(Cap::per_caller(1))).await;
    let advance = json!({"op": "advance", "ms": 1000});
    let requests =
        ["pre c1".into(), admit("c2", 5000), admit("c3", 1000), "post c1 error".into(), advance];
    let replies = pipeline(&world, &requests).await;
    assert_eq!(with_id(&replies, "c2")["ok"], true);
    assert_eq!(with_id(&replies, "c3")["code"], "cap-reached");
}

#[tokio::test]
async fn a_join_that_waits_holds_up_no_other_reply() {
    let join = |id, until: Value| json!({"op": "join", "session": "s1", "for": until, "waitMs": 900, "ack": false, "id": id});
    let requests = [
        "pre c1".into(),
        "pre c2".into(),
        join("all", "all".into()),
        join("one", 1.into()),
        json!({"op": "counters", "id": "between"}),
        "post c1 foreground".into(),
    ];
    let replies = pipeline(&World::new().await, &requests).await;
    assert_eq!((replies.len(), &replies[2]["counters"]["started"]), (6, &json!(2)));
    for id in ["one", "all"] {
        let reply = with_id(&replies, id);
        assert_eq!((&reply["done"], &reply["uncollected"]), (&json!(false), &json!(1)), "{id}");
    }
}

#[tokio::test]
async fn cancel_reports_what_is_unconfirmed_and_abandon_loses_it() {
    let cancel =
        |id, wait_ms| json!({"op": "cancel", "session": "s1", "waitMs": wait_ms, "id": id});
    let requests = [
        "pre c1".into(),
        "pre c2".into(),
        cancel("now", 0),
        cancel("later", 1000),
        "post c1 cancelled".into(),
        json!({"op": "abandon", "session": "s1", "callId": "c2"}),
    ];
    let replies = pipeline(&World::new().await, &requests).await;
    assert_eq!(with_id(&replies, "now")["unconfirmed"].as_array().unwrap().len(), 2);
    let later = with_id(&replies, "later");
    assert_eq!(later["unconfirmed"], json!([]));
    assert_eq!([&later["ended"][0]["status"], &later["ended"][1]["status"]], ["cancelled", "lost"]);
}

#[tokio::test]
async fn a_bad_line_is_named_and_counted_and_the_stream_goes_on() {
    let world = World::new().await;
    let deep = format!(r#"{{"op":"counters","id":{}}}"#, "[".repeat(100_000));
    let long_id =
        json!({"op": "call-started", "session": "s".repeat(513), "callId": "c"}).to_string();
    let faults = [
        (r#"{"op":"call-started""#, "EOF"),
        (r#"["counters"]"#, "a JSON object"),
        (r#"{"id":7}"#, "`op`"),
        (r#"{"op":"call-start"}"#, r#"no op "call-start""#),
        (r#"{"op":"call-started","session":"s1"}"#, "callId"),
        (r#"{"op":"join","session":"s1","waitMs":-1}"#, "-1"),
        (r#"{"op":"join","session":"s1","for":"most"}"#, "`for`"),
        (&long_id, "session id is longer"),
        (&deep, "recursion limit"),
    ];
    let lines: String = faults.iter().map(|(line, _)| format!("{line}\n")).collect();
    let oversized = tokio::io::repeat(b'x').take(REQUEST_BYTES_MAX as u64 + 1);
    let input = lines.as_bytes().chain(oversized).chain(&b"\n{\"op\":\"counters\"}"[..]);
    let replies = serve(&world, input).await;
    let causes = faults.iter().map(|(_, cause)| *cause).chain(["at most 64 MiB"]);
    for (reply, cause) in replies.iter().zip(causes) {
        assert_eq!((&reply["ok"], &reply["code"]), (&json!(false), &json!("bad-request")));
        assert!(reply["message"].as_str().unwrap().contains(cause), "{reply}");
    }
    assert_eq!(replies[2]["id"], 7);
    assert_eq!(replies[10]["counters"]["malformed"], 10);
}

#[tokio::test]
async fn requests_are_read_however_they_were_saved() {
    let start = r#"{"label":"é\\ud83d \ud83e\uddf1 \ud83d","callId":"c1","session":"s1","op":"call-started"}"#;
    let text = format!("\u{feff}{start}\r\n\r\n \t\r\n{{\"op\":\"dispatches\"}}");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        // The first read ends inside the byte-order mark.
        let replies = serve(&World::new().await, bytes[..1].chain(&bytes[1..])).await;
        assert_eq!(replies.len(), 2);
        assert_eq!(replies[1]["dispatches"][0]["label"], "é\\ud83d 🧱 \u{fffd}");
    }
}

#[tokio::test]
async fn figures_may_have_fractions_and_a_bad_one_costs_only_itself() {
    let result = json!({"kind": "foreground", "durationMs": 12.6, "tokens": "n/a"});
    let requests = [
        "pre c1".into(),
        json!({"op": "call-ended", "session": "s1", "callId": "c1", "result": result, "at": 900.5}),
        "pre c2".into(),
        "post c2 background job=j".into(),
        json!({"op": "job-done", "session": "s1", "jobId": "j", "status": "failed",
            "startedAt": 200.0, "finishedAt": 950.25, "tokens": 40.0}),
        json!({"op": "join", "session": "s1", "waitMs": 500.0, "id": "join"}),
    ];
    let replies = pipeline(&World::new().await, &requests).await;
    let figures = |place: usize| {
        let dispatch = &with_id(&replies, "join")["dispatches"][place];
        json!(["status", "durationMs", "tokens"].map(|field| &dispatch[field]))
    };
    assert_eq!([figures(0), figures(1)], [json!(["ok", 13, null]), json!(["error", 750, 40])]);
    assert_eq!(with_id(&replies, "join")["dispatches"][0]["endedAt"], 900);
}

#[test]
fn every_signal_is_a_request() {
    let steps = [
        "pre c",
        "post c error",
        "post - error",
        "job j failed",
        "done k failed",
        "child k",
        "progress c",
        "beat",
        "log 1",
    ];
    let mut observations = steps.map(step).to_vec();
    observations.push(flowledger::Observation::new("s1".parse().unwrap(), Signal::LogsRead));
    for sent in observations {
        for line in [json!(sent), json!(Request::from(sent.clone()))] {
            let (_, read) = Request::parse(&line.to_string());
            assert!(
                matches!(read, Ok(Request::Signal { observation }) if *observation == sent),
                "{line}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn cut_text_reads_as_a_lossy_decoder_would_read_it(
        units in prop::collection::vec(prop_oneof![0xd7fe_u16..0xd802, 0xdbfe_u16..0xdc02, Just(0x5c), Just(0x75)], 0..8),
    ) {
        let escape = |unit: &u16| match unit {
            0x5c => r"\\".to_owned(),
            0x75 => "u".to_owned(),
            unit => format!(r"\u{unit:04X}"),
        };
        let text: String = units.iter().map(escape).collect();
        let (id, _) = Request::parse(&format!(r#"{{"op":"counters","id":"{text}"}}"#));
        prop_assert_eq!(id, Some(String::from_utf16_lossy(&units).into()));
    }

    #[test]
    fn escaped_json_is_plain_and_means_the_same(text in r"[\x00-\xa0\u{2026}-\u{2070}]{0,20}") {
        let json = json!(text).to_string();
        let escaped = flowledger::escape(&json);
        let is_unsafe = |letter: char| letter.is_control() || letter == '\u{202e}';
        prop_assert!(!escaped.contains(is_unsafe));
        prop_assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
    }
}
